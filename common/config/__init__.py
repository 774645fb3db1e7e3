"""Settings: the federation file, kits, and methods named in them."""
