"""Attacks in which the colluders send updates made from what they know of the honest ones."""

from collections.abc import Callable

import numpy as np
from pydantic import PrivateAttr

from client.attacks.base import Attack, Turn
from client.attacks.scene import Matrix, Scene
from common.training.weights import Vector

_STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_STRONGEST = 1024
_STILL_GROWING = 1.1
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
    """The update whose strength, from about 1/4 to 1024, moves the rule furthest from the mean."""
    harms = {strength: scene.harm(update_at(strength)) for strength in _STRENGTHS}
    while (top := max(harms)) < _STRONGEST and harms[top] > _STILL_GROWING * harms[top / 2]:
        harms[2 * top] = scene.harm(update_at(2 * top))
    # The best strength tends to lie just below the one at which the rule rejects.
    for halving in range(1, _REFINEMENTS + 1):
        best, factor = max(harms, key=harms.__getitem__), 2 ** (0.5**halving)
        harms |= {s: scene.harm(update_at(s)) for s in (best * factor, best / factor)}
    return update_at(max(harms, key=harms.__getitem__))
