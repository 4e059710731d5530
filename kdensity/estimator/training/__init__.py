"""How the members of an ensemble are trained."""
