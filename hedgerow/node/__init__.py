"""What runs on a node's own machine. A client-only install has no more of this package."""
