"""The device process."""
