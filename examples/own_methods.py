"""A defense and an attack of your own. Name them as "own_methods.py:ShortestHalf" and so on."""

import numpy as np

import hedgerow


class ShortestHalf(hedgerow.Defense):
    """Average the shortest updates."""

    keep: float = 0.5

    def defend(self, updates: hedgerow.Updates, round: hedgerow.Round) -> hedgerow.Decision:
        norms = updates.norms()
        return hedgerow.Decision(norms <= np.quantile(norms, self.keep), "long", scores=norms)


class Shuffle(hedgerow.Attack):
    """Send the update's values in a random order, enlarged."""

    scale: float = 50.0

    def shape(self, update: np.ndarray, turn: hedgerow.Turn) -> np.ndarray:
        return turn.rng.permutation(update) * self.scale
