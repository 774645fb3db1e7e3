"""Ways for a device to clean its own data before it trains."""
