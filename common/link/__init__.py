"""Flower's Grid over mutual-TLS gRPC."""
