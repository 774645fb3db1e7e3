"""FedEraser (Liu et al., IWQoS 2021): train anew in a few short rounds, at the old rounds' stride.

A short round gives the direction, and each layer takes its length from the history. The paper
stretches every client's update. Here the defenses judge them as they are, and the aggregate is
stretched, by the median over the clients. Such long strides overshoot, so they are averaged.
"""

from collections.abc import Sequence

import numpy as np

from cloud_server.unlearning.order import Order
from common.config.schema import TrainSettings
from common.state.store import State
from common.training.weights import Layout, Vector

_MOST_STRETCH = 3
_MOST_MEMORY = 0.7


def shortened(train: TrainSettings, order: Order) -> TrainSettings:
    return train.model_copy(update={"effort": train.effort * order.effort})


def stride(
    update: Vector, claims: Sequence[list[float] | None], layout: Layout, order: Order, state: State
) -> Vector:
    """`claims` are the factors by layer, from each server that has clients."""
    plain, layers = order.interval / order.effort, len(layout.spans)
    if plain == 1:
        return update  # Every round with all its steps is plain retraining.
    fitting = [claim for claim in claims if claim and len(claim) == layers]
    factors = np.median(fitting, axis=0) if fitting else np.full(layers, plain)
    for span, factor in zip(layout.spans.values(), factors, strict=True):
        update[span] *= min(factor, _MOST_STRETCH * plain)
    memory = min(_MOST_MEMORY, 1 - 1 / plain)
    averaged: Vector = memory * state.get("stride", 0) + (1 - memory) * update
    state["stride"] = averaged
    return averaged
