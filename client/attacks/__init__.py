"""Attacks. Only a malicious node loads this package."""
