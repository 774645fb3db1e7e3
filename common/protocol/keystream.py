"""Pseudorandom bytes that are the same on every machine, and under every NumPy."""

import hashlib

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray


def keystream(seed: bytes, size: int) -> NDArray[np.uint8]:
    """AES-256 in counter mode. Each seed must serve one purpose."""
    cipher = Cipher(algorithms.AES256(hashlib.sha256(seed).digest()), modes.CTR(bytes(16)))
    return np.frombuffer(cipher.encryptor().update(bytes(size)), np.uint8)
