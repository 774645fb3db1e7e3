"""Certificates, and the kits that hold them."""
