"""What is done to a model around training: choosing weights, pruning and shrinking."""
