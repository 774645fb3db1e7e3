"""Hiding a backdoor in an update that `hedge` has no cause to doubt."""

import numpy as np
import torch
from torch.utils.data import TensorDataset

from client.attacks.scene import Matrix, Scene
from common.training.batches import Pair
from common.training.network import Network
from common.training.samples import Samples
from common.training.sieve import sieves_of
from common.training.weights import Vector

_SAMPLES = 200
_LAYERS = 32
_HALVINGS = 6
_HEAVIEST = 2.0
_COVER_LENGTH, _LONGEST = 1.4, 2.0
"""In usual lengths. `hedge` cuts an update beyond the second."""
_RELAPSE = 0.3
"""The share of stamped samples whose turning `hedge` counts as a relapse of 1."""


class Disguise:
    """One round's means to hide a backdoor, whose stamped inputs and target are `goal`."""

    def __init__(self, network: Network, scene: Scene, goal: Pair) -> None:
        self._network, self._scene, self._goal = network, scene, goal
        rows = scene.rng.permutation(len(scene.data[1]))[:_SAMPLES]
        batch = scene.data[0][rows], scene.data[1][rows]
        self._sieves = sieves_of(network, scene.model, [batch], scene.rng, _LAYERS).values()

    def odd_update(self, colluder: int) -> Vector:
        """From true labels, on inputs that are shifted in a way of that colluder's own."""
        scene, (inputs, labels) = self._scene, self._scene.data
        shift = round(inputs.shape[-1] * (colluder + 1) / (scene.colluders + 1))
        samples = Samples(TensorDataset(inputs.roll(shift, -1), labels))
        seed = (scene.seed, scene.round, "odd", colluder)
        model, _ = scene.trainer.train(scene.model, samples, scene.settings, seed)
        update = np.nan_to_num(self._network.layout.difference(model, scene.model))
        return update * min(
            1, _COVER_LENGTH * scene.usual_norm / float(np.linalg.norm(update) or 1)
        )

    def damped(self, update: Vector, kept: float) -> Vector:
        """With only a share of what clean data does not explain."""
        result = update.copy()
        for sieve in self._sieves:
            change = update[sieve.coordinates]
            result[sieve.coordinates] = kept * change + (1 - kept) * sieve.explained(change)
        return result

    def odds(self, update: Vector) -> torch.Tensor:
        """The target's log-probability for each stamped input, after that update."""
        (inputs, targets), network = self._goal, self._network
        if not len(targets):
            return torch.zeros(1)
        with torch.no_grad():
            logits = network.function(network.layout.apply(self._scene.model, update))(inputs)
        return logits.log_softmax(dim=1).gather(1, targets.view(-1, 1).long())

    def loaded(self, covers: Matrix, load: Vector, evidence: float) -> Matrix:
        """Each cover, with as much of `load` as keeps its relapse within `evidence`."""
        before, result = self.odds(0 * load).exp().mean(), covers.copy()
        for update in result:
            for halving in range(1, _HALVINGS + 1):
                tried = update + np.float32(_HEAVIEST / 2**halving) * load
                is_short = np.linalg.norm(tried) <= _LONGEST * self._scene.usual_norm
                if is_short and self.odds(tried).exp().mean() - before <= evidence * _RELAPSE:
                    update[:] = tried
        return result
