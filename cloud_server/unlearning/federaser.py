"""FedEraser (Liu et al., IWQoS 2021): train anew in a few short rounds, at the old rounds' stride.

A short round gives the direction, and each layer takes its length from the history. The paper
stretches every client's update. Here the defenses judge them as they are, and the aggregate is
stretched, by the median over the clients.

Such long strides overshoot where the loss is steep. So they are averaged over rounds, and with a
root set their length moves from the steep directions, the inputs' main axes, to the flat ones.
"""

from collections.abc import Sequence

import numpy as np

from cloud_server.unlearning.order import Order
from common.config.schema import TrainSettings
from common.state.store import State
from common.training.network import seed_torch
from common.training.randomness import generator
from common.training.root import RootSet
from common.training.sieve import sieves_of
from common.training.weights import Vector, Weights
from edge_server.tier import Tier

_MOST_STRETCH = 3
_MOST_MEMORY = 0.65
_STEEP, _FLAT = 0.6, 3.0
_SIFTINGS = 3
_SAMPLES = 64


def shortened(train: TrainSettings, order: Order) -> TrainSettings:
    return train.model_copy(update={"effort": train.effort * order.effort})


def stride(
    update: Vector, claims: Sequence[list[float] | None], tier: Tier, order: Order, state: State
) -> Vector:
    """`claims` are the factors by layer, from each server that has clients."""
    plain, spans = order.interval / order.effort, tier.network.layout.spans
    if plain == 1:
        return update  # Every round with all its steps is plain retraining.
    fitting = [claim for claim in claims if claim and len(claim) == len(spans)]
    factors = np.median(fitting, axis=0) if fitting else np.full(len(spans), plain)
    for span, factor in zip(spans.values(), factors, strict=True):
        update[span] *= min(factor, _MOST_STRETCH * plain)
    if tier.root:
        _flatten(update, state["model"], tier.root, state["round"])
    memory = min(_MOST_MEMORY, 1 - 1 / plain)
    averaged: Vector = memory * state.get("stride", 0) + (1 - memory) * update
    state["stride"] = averaged
    return averaged


def _flatten(update: Vector, model: Weights, root: RootSet, round: int) -> None:
    spans, rng = root.network.layout.spans, generator("federaser", round)
    seed_torch("federaser", round)
    batch = next(root.samples.shuffled(_SAMPLES, rng))
    update *= _STEEP
    for key, sieve in sieves_of(root.network, model, [batch], rng, len(spans)).items():
        layer = update[spans[key]].reshape(len(model[key]), -1)
        steep = whole = layer[:, sieve.columns]
        for _ in range(_SIFTINGS):
            steep = sieve.explained(steep)
        layer[:, sieve.columns] = steep + _FLAT / _STEEP * (whole - steep)
