"""What values a target can take, and how observations of it are read."""
