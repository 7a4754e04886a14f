"""Training and evaluating contrast models."""
