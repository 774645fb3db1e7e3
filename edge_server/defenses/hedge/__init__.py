"""The default defense."""
