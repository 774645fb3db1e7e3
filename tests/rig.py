"""A defense on given matrices, round after round, with no link and no model to train."""

import numpy as np

from common.training.weights import Layout
from edge_server.defenses.base import Round
from edge_server.defenses.updates import Sender, Updates
from hedgerow.aggregation import chain_of

MODEL = {"conv": np.ones((2, 1, 3, 3), np.float32), "out": np.ones((3, 4), np.float32)}


class Root:
    """Three classes of four features, scored by the last layer.

    It is large because Siren gives a tie in accuracy to the first name.
    """

    labels = np.arange(3000) % 3
    inputs = np.eye(3, 4)[labels] + np.random.default_rng(0).normal(0, 0.3, (3000, 4))

    def logits(self, weights):
        return (self.inputs @ weights["out"].T).astype(np.float32)


class Rig:
    def __init__(self, defense, model=MODEL, own_update=None, **options):
        self.chain, self.model, self.state, self.number = chain_of(defense, options), model, {}, 0
        self._own_update = own_update

    def round(self):
        layout = Layout(self.model)
        own = np.ones(layout.size, np.float32) if self._own_update is None else self._own_update
        rng = np.random.default_rng(self.number)
        return Round(
            self.number, self.model, layout, rng, self.state, root=Root(), train_on_root=lambda: own
        )

    def play(self, matrix, names=None, first_count=1):
        self.number += 1
        senders = [Sender(name) for name in names or map(str, range(len(matrix)))]
        senders[0] = Sender(senders[0].name, first_count)
        return self.chain.defend(Updates(np.asarray(matrix, np.float32), senders), self.round())

    def weights(self, matrix):
        rulings = self.play(matrix).rulings
        return [rulings[str(row)].weight for row in range(len(matrix))]


def flat(*values):
    """A model of one vector."""
    return {"w": np.array(values, np.float32)}
