"""A child's side of secure aggregation. Each step is taken once, in order, for one update."""

import secrets
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from common.protocol.arrays import Unfit
from common.protocol.quota import Quota
from common.protocol.secure import terms
from common.protocol.secure.terms import BOX_BYTES, KEY_BYTES, SEED_BYTES, cut
from common.protocol.secure.words import Words
from common.state.store import State
from common.training.weights import Vector

_MEMORY = "secure"

Settings = Mapping[str, object]


class CohortMember:
    def __init__(self, memory: State) -> None:
        """`memory` is committed before each reply, so a restart in mid-round loses nothing."""
        self._memory = memory

    def hold(self, update: Vector, extras: NDArray[np.float64]) -> bytes:
        """Return the public keys: one to seal shares with, and one for the pairwise masks."""
        seeds = {name: secrets.token_hex(SEED_BYTES) for name in ("seal", "pair", "own")}
        self._memory[_MEMORY] = {"next": terms.SHARE, "update": update, "extras": extras, **seeds}
        return self._public_keys()

    def answer(self, step: str, settings: Settings) -> bytes:
        if self._memory.get(_MEMORY, {}).get("next") != step:
            raise Unfit("malformed", f"{step} is not the next step of secure aggregation")
        steps = {terms.SHARE: self._share, terms.UPLOAD: self._upload, terms.UNMASK: self._unmask}
        return steps[step](self._memory[_MEMORY], settings)

    def _seed(self, name: str) -> bytes:
        return bytes.fromhex(self._memory[_MEMORY][name])

    def _public_keys(self) -> bytes:
        return terms.public_key(self._seed("seal")) + terms.public_key(self._seed("pair"))

    def _box(self, keys: bytes) -> AESGCM:
        return AESGCM(terms.agreed(self._seed("seal"), keys[:KEY_BYTES]))

    def _share(self, state: State, settings: Settings) -> bytes:
        keys = cut(_bytes(settings, terms.KEYS), 2 * KEY_BYTES)
        if not 1 < len(keys) <= terms.LARGEST_COHORT or keys.count(self._public_keys()) != 1:
            raise Unfit("malformed", "the cohort is too small, too large, or lacks this node")
        place, needed = keys.index(self._public_keys()), terms.threshold(len(keys))
        own, pair = (
            Shamir.split(needed, len(keys), self._seed(name), False) for name in ("own", "pair")
        )
        shares = [one[1] + other[1] for one, other in zip(own, pair, strict=True)]
        # Both of a pair seal with one key, so the sender's place keeps their nonces apart.
        boxes = [
            self._box(theirs).encrypt(place.to_bytes(12), share, None)
            for theirs, share in zip(keys, shares, strict=True)
        ]
        state.update(next=terms.UPLOAD, keys=[each.hex() for each in keys], place=place)
        return b"".join(boxes)

    def _upload(self, state: State, settings: Settings) -> bytes:
        keys = list(map(bytes.fromhex, state["keys"]))
        members = _members(state, settings, list(range(len(keys))))
        boxes, bound = cut(_bytes(settings, terms.BOXES), BOX_BYTES), settings.get(terms.BOUND)
        if len(boxes) != len(members) or not (isinstance(bound, float) and 0 < bound < np.inf):
            raise Unfit("malformed", "the request for a masked update is not complete")
        update, quota = state["update"], Quota.among(settings)
        update = update[quota.mask(len(update))] if quota else update
        words = Words.encode(update, state["extras"], bound, len(keys))
        words.mask(self._seed("own"))
        shares = []
        for peer, box in zip(members, boxes, strict=True):
            shares.append(bytes(2 * SEED_BYTES).hex())
            # A peer's bad box costs only this share of its seeds.
            with suppress(InvalidTag):
                shares[-1] = self._box(keys[peer]).decrypt(peer.to_bytes(12), box, None).hex()
            if peer != state["place"]:
                pair = terms.agreed(self._seed("pair"), keys[peer][KEY_BYTES:])
                words.mask(pair, is_negative=peer < state["place"])
        del state["update"], state["extras"]
        state.update(next=terms.UNMASK, members=members, shares=shares)
        return words.to_bytes()

    def _unmask(self, state: State, settings: Settings) -> bytes:
        """Of each member one share, never both: together they would bare its update."""
        survivors = _members(state, settings, state["members"])
        shares = (cut(bytes.fromhex(both), SEED_BYTES) for both in state["shares"])
        chosen = zip(state["members"], shares, strict=True)
        del self._memory[_MEMORY]
        return b"".join(own if peer in survivors else pair for peer, (own, pair) in chosen)


def _bytes(settings: Settings, key: str) -> bytes:
    if not isinstance(value := settings.get(key), bytes):
        raise Unfit("malformed", f"the request has no {key}")
    return value


def _members(state: State, settings: Settings, earlier: list[int]) -> list[int]:
    listed = settings.get(terms.MEMBERS)
    members = [place for place in earlier if isinstance(listed, list) and place in listed]
    if state["place"] not in members or len(members) < terms.threshold(len(state["keys"])):
        raise Unfit("malformed", "too few of the cohort are left to hide this node's update")
    return members
