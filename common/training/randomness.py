"""Randomness that depends on who needs it and why, never on what ran before."""

import hashlib
import random

import numpy as np


def derive(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def generator(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(derive(*parts)))


def seed_globals(*parts: object) -> int:
    """Seed the generators that other people's code draws from, and return the seed."""
    digest = derive(*parts)
    random.seed(digest)
    np.random.seed(np.frombuffer(digest, np.uint32))
    return int.from_bytes(digest[:7])
