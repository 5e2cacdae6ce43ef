"""Training pairs, the training loop and scores."""
