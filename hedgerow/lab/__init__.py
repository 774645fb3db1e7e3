"""Whole federations on one machine, scored against the ground truth."""
