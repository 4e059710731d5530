"""The methods of `Mixture`, by subject."""
