"""What `hedge` is held against, beside real defenses."""

from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np

from common.training.weights import Weights
from edge_server.defenses.base import Decision, Defense, Rollback, Round
from edge_server.defenses.hedge.stage import Hedge
from edge_server.defenses.updates import Updates


class HonestOnly(Defense):
    """FedAvg without the attackers, who still tune their triggers to its models.

    It is told who attacks, so it is no defense.
    """

    without: list[str]

    def defend(self, updates: Updates, round: Round) -> Decision:
        counts = np.array([sender.samples for sender in updates.senders])
        return Decision(counts * ~np.isin(updates.names, self.without), "known")


def _nothing(updates: Updates, *_: object) -> np.ndarray:
    return np.zeros(len(updates))


STAGES = {
    "direction": ("direction.contrariness", _nothing),
    "excuse for foreign inputs": ("harm.foreignness", _nothing),
    "bound on length": ("stage.peak_length", lambda round: 1e30),
    "shared vote": ("stage.without_copies", lambda updates, trust: trust),
    "mixing": ("mixing.remixed", lambda updates, weights, round: weights),
    "containment": ("backdoors.one_wayness", _nothing),
    "search": ("contributions.Contributions.next_suspect", lambda *_: {}),
    "repair": ("backdoors.repaired", lambda model, *_: model),
    "review": ("stage.Examiner.review", lambda *_: None),
}
"""Each of `hedge`'s stages, by the function that does it, and what stands in when it is off."""


class Ablated(Hedge):
    """`hedge` without one stage."""

    without: str

    def _off(self) -> AbstractContextManager[object]:
        function, stand_in = STAGES[self.without]
        return patch(f"edge_server.defenses.hedge.{function}", stand_in)

    def defend(self, updates: Updates, round: Round) -> Decision:
        with self._off():
            return super().defend(updates, round)

    def mend(self, candidate: Weights, round: Round) -> Weights:
        with self._off():
            return super().mend(candidate, round)

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        with self._off():
            return super().review(candidate, round)
