"""A server's side of secure aggregation. It learns each cohort's sum, and no single update."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from numpy.typing import NDArray

from common.protocol import records
from common.protocol.arrays import Unfit
from common.protocol.quota import Quota
from common.protocol.secure import terms
from common.protocol.secure.terms import BOX_BYTES, KEY_BYTES, SEED_BYTES, cut
from common.protocol.secure.words import FACTS, Words
from common.training.weights import Vector, Weights
from edge_server.defenses.base import Round, Settings
from edge_server.defenses.updates import Sender

COHORT = "cohort"
"""The reason for a member whose cohort gave no sum."""

_ANY_SEED = bytes(SEED_BYTES)


def public_keys(status: Mapping[str, object]) -> bytes:
    keys = status.get(terms.KEYS)
    if isinstance(keys, bytes) and len(keys) == 2 * KEY_BYTES:
        with suppress(ValueError):
            for key in cut(keys, KEY_BYTES):
                terms.agreed(_ANY_SEED, key)
            return keys
    raise Unfit("malformed", "the reply holds no keys for secure aggregation")


@dataclass
class Cohort:
    name: str
    keys: dict[str, bytes]
    """Each member's public keys."""
    settings: Settings
    answers: dict[str, dict[int, bytes]] = field(default_factory=dict)
    """For each step, by the member's place."""

    @property
    def names(self) -> list[str]:
        return list(self.keys)

    @property
    def alive(self) -> list[int]:
        """Those who answered the last step, if they are enough to go on."""
        places = list(next(reversed(self.answers.values()), range(len(self.keys))))
        return places if len(places) >= terms.threshold(len(self.keys)) else []


class SecureRound:
    def __init__(self, round: Round, cohorts: list[Cohort], bound: float) -> None:
        self._round = round
        self._cohorts = cohorts
        self._bound = bound
        self.unfit: dict[str, Unfit] = {}
        self.notes: list[str] = []

    def means(self) -> Iterator[tuple[Sender, Vector]]:
        """Three exchanges, each with all cohorts at once."""
        self._exchange(terms.SHARE, self._keys_for, lambda c: len(c.keys) * BOX_BYTES)
        self._exchange(terms.UPLOAD, self._boxes_for, lambda c: self._zeros(c).nbytes)
        self._exchange(
            terms.UNMASK,
            lambda cohort, _: {terms.MEMBERS: cohort.alive},
            lambda cohort: len(cohort.answers[terms.SHARE]) * SEED_BYTES,
        )
        for cohort in self._cohorts:
            try:
                yield self._mean(cohort)
            except Unfit as error:
                lost = Unfit(COHORT, f"{cohort.name}: {error}")
                self.unfit = dict.fromkeys(cohort.keys, lost) | self.unfit

    def _keys_for(self, cohort: Cohort, _: int) -> Settings:
        return {terms.KEYS: b"".join(cohort.keys.values())}

    def _boxes_for(self, cohort: Cohort, place: int) -> Settings:
        own = slice(place * BOX_BYTES, (place + 1) * BOX_BYTES)
        boxes = b"".join(sent[own] for sent in cohort.answers[terms.SHARE].values())
        given = {terms.MEMBERS: cohort.alive, terms.BOXES: boxes, terms.BOUND: self._bound}
        return {**cohort.settings, **given}  # type: ignore[dict-item]

    def _exchange(
        self, step: str, request: Callable[[Cohort, int], Settings], size: Callable[[Cohort], int]
    ) -> None:
        assert self._round.ask
        asked = {c.names[place]: request(c, place) for c in self._cohorts for place in c.alive}
        statuses = self._round.ask(step, {}, asked)
        for cohort in self._cohorts:
            answers, expected = {}, size(cohort)
            for place in cohort.alive:
                name = cohort.names[place]
                answer = statuses.get(name, {}).get(step)
                if isinstance(answer, bytes) and len(answer) == expected:
                    answers[place] = answer
                # An update that was uploaded counts, even if its sender is gone by the last step.
                elif step != terms.UNMASK:
                    reason = "malformed" if name in statuses else "timeout"
                    self.unfit[name] = Unfit(reason, f"no usable answer to {step}")
            cohort.answers[step] = answers

    def _coordinates(self, cohort: Cohort) -> NDArray[np.bool_]:
        quota, size = Quota.among(cohort.settings), self._round.layout.size
        return quota.mask(size) if quota else np.ones(size, bool)

    def _zeros(self, cohort: Cohort) -> Words:
        model, layout = self._round.model, self._round.layout
        extras = len(FACTS) + sum(model[key].size for key in layout.buffers)
        return Words.zeros(int(np.count_nonzero(self._coordinates(cohort))), extras)

    def _unmasked(self, cohort: Cohort) -> Words:
        uploads, keys = cohort.answers[terms.UPLOAD], list(cohort.keys.values())
        needed, total = terms.threshold(len(keys)), self._zeros(cohort)
        if not cohort.alive:
            raise Unfit(COHORT, f"fewer than {needed} of its {len(keys)} members are left")
        for upload in uploads.values():
            total.add(upload)
        held = {
            p + 1: cut(shares, SEED_BYTES) for p, shares in cohort.answers[terms.UNMASK].items()
        }
        for index, member in enumerate(cohort.answers[terms.SHARE]):
            shares = [(point, each[index]) for point, each in held.items() if any(each[index])]
            if len(shares) < needed:
                raise Unfit(COHORT, f"too few hold a share from {cohort.names[member]}")
            seed = Shamir.combine(shares[:needed], False)
            if member in uploads:
                total.mask(seed, is_negative=True)
                continue
            # The masks of a dropout's pairs are cancelled by adding what it would have added.
            for peer in uploads:
                total.mask(terms.agreed(seed, keys[peer][KEY_BYTES:]), is_negative=peer < member)
        return total

    def _mean(self, cohort: Cohort) -> tuple[Sender, Vector]:
        update, extras = self._unmasked(cohort).decode(self._bound, len(cohort.keys))
        members = [cohort.names[place] for place in cohort.answers[terms.UPLOAD]]
        facts = dict(zip(FACTS, map(float, extras[: len(FACTS)]), strict=True))
        if facts["members"] != len(members) or facts["samples"] < 1:
            raise Unfit(COHORT, "its masks did not cancel, so some member broke the protocol")
        if facts["clipped"] > 0:
            self.notes.append(
                f"{cohort.name} clipped {facts['clipped']:.0f} coordinates to {self._bound:g}; "
                "if its members are honest, raise the bound of meta-fl"
            )
        row = np.zeros(self._round.layout.size, np.float32)
        row[self._coordinates(cohort)] = update / len(members)
        has_loss = facts["has loss"] == len(members)
        sender = Sender(
            cohort.name,
            facts["samples"],
            metrics={records.TRAIN_LOSS: facts["loss"] / len(members)} if has_loss else {},
            buffers=self._buffers(extras[len(FACTS) :] / len(members)),
            members=members,
        )
        return sender, row

    def _buffers(self, changes: NDArray[np.float64]) -> Weights:
        buffers = {}
        for key in self._round.layout.buffers:
            sent = self._round.model[key]
            change, changes = np.split(changes, [sent.size])
            value = sent + change.reshape(sent.shape)
            # Rounding could take a variance of zero below it.
            value = np.maximum(value, 0) if key.endswith("running_var") else value
            with np.errstate(over="ignore", invalid="ignore"):
                moved = np.asarray(value if sent.dtype.kind == "f" else np.rint(value), sent.dtype)
            buffers[key] = np.where(change.reshape(sent.shape) == 0, sent, moved)
        return buffers
