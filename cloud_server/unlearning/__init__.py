"""Undoing what some nodes have added to the model."""
