"""A federation as containers: for Docker Compose, or for Kubernetes."""
