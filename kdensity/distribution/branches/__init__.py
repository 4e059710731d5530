"""From components to branches: the distinct answers that a mixture holds."""
