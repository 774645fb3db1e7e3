"""Attacks in which the colluders send updates made from what they know of the honest ones."""

from collections.abc import Callable

import numpy as np
from pydantic import PrivateAttr

from client.attacks.base import Attack, Turn
from client.attacks.scene import Matrix, Scene
from common.training.weights import Vector

_STRENGTHS = 2.0 ** np.arange(-2, 5)
_REFINEMENTS = 2


class Crafted(Attack):
    _updates: Matrix = PrivateAttr()

    def craft(self, scene: Scene) -> Vector | Matrix:
        """One update for all colluders, or a row for each."""
        raise NotImplementedError

    def prepare(self, scene: Scene) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self._updates = np.atleast_2d(np.asarray(self.craft(scene), np.float32))

    def shape(self, update: Vector, turn: Turn) -> Vector:
        own: Vector = self._updates[turn.accomplices.index(turn.name) % len(self._updates)]
        return own


def most_harmful(scene: Scene, update_at: Callable[[float], Vector]) -> Vector:
    """The update whose strength, from about 1/4 to 16, moves the rule furthest from the mean."""
    harms = {float(s): scene.harm(update_at(float(s))) for s in _STRENGTHS}
    # The best strength tends to lie just below the one at which the rule rejects.
    for halving in range(1, _REFINEMENTS + 1):
        best, factor = max(harms, key=harms.__getitem__), 2 ** (0.5**halving)
        harms |= {s: scene.harm(update_at(s)) for s in (best * factor, best / factor)}
    return update_at(max(harms, key=harms.__getitem__))
