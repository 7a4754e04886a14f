"""Training and evaluating RF models."""
