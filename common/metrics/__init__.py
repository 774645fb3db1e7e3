"""The Prometheus endpoint of a node."""
