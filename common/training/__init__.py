"""Training and scoring a model on one node."""
