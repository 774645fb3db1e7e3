"""Secure aggregation within a cohort: Bonawitz et al., CCS 2017, against a curious server.

Flower's SecAgg+ does not serve. It folds each mask's seed into 32 bits for a Mersenne Twister,
and its client reveals both shares of a peer that the server lists as alive and as dead.
"""
