"""The edge process, and the round that both server tiers run."""
