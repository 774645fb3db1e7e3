"""Defenses, one method a file. None of them knows the link."""
