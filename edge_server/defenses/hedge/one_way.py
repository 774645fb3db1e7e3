"""Finding senders who together send inputs that the root set lacks to one class.

This needs no trigger, so it also shows a backdoor that the search cannot find. It is no proof:
honest devices with a new kind of input, all of one class, look the same.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edge_server.defenses.base import Round
from edge_server.defenses.hedge.gradients import gradients
from edge_server.defenses.hedge.subspace import CleanSubspace
from edge_server.defenses.hedge.triggers import TriggerSpace
from edge_server.defenses.updates import Floats, Updates, ratio

_SAMPLES = 16
_MOST_CLASSES, _MOST_INPUTS, _MOST_COMPARED = 40, 256, 24
_LEAST_CLASSES, _LEAST_SENDERS, _LEAST_ROUNDS = 3, 4, 3
"""With two classes every push is one-way, and a pair among three senders is the median."""
_MEMORY = 0.9
_LEAST_USUAL = 0.11
"""Of a push that is unexplained. Where devices hold few classes, the true median is far lower."""
_MOST_NOVEL = 3.0
_TRADE = (0.45, 0.6)
"""Between these sizes of its second largest part, a way becomes a trade between two classes."""
_SUSPICIOUS = (0.15, 0.35)
"""Between these scores, a group comes to count as one-way."""
_INVOLVED = (0.3, 0.6)
"""Between these shares of a group's push, a sender's own comes to make it a member."""


def can_tell(classes: int, senders: int) -> bool:
    """Whether `one_wayness` means anything with so many."""
    return classes >= _LEAST_CLASSES and senders >= _LEAST_SENDERS


def one_wayness(
    updates: Updates, space: TriggerSpace, subspace: CleanSubspace, round: Round
) -> Floats:
    """From 0 to 1, how surely each sender belongs to a group that pushes new inputs one way."""
    state = round.state.setdefault("one_way", {"sums": {}, "rounds": 0})
    if (pushes := _pushes(updates, space, subspace, round, state)) is None:
        return np.zeros(len(updates))
    earlier = {name: own for name, own in state["sums"].items() if name in round.children}
    sums = pushes + [_MEMORY * state["sums"].get(name, 0 * pushes[0]) for name in updates.names]
    state["sums"] = earlier | dict(zip(updates.names, sums, strict=True))
    state["rounds"] += 1
    if state["rounds"] < _LEAST_ROUNDS:
        return np.zeros(len(updates))
    compared = round.rng.permutation(len(updates))[:_MOST_COMPARED]
    return membership(sums[:, 0].astype(np.float64), sums[:, 1].astype(np.float64), compared)


def membership(whole: Floats, residual: Floats, compared: NDArray[np.int64]) -> Floats:
    """`one_wayness`, from each sender's pushes and their residuals, as classes x inputs.

    Groups are looked for among the `compared` senders, and then anyone may turn out a member.
    """
    usual = np.median(residual, axis=0)
    scores, ways = _pair_scores(
        (whole - np.median(whole, axis=0))[compared], (residual - usual)[compared]
    )
    found = np.zeros(len(residual))
    for own, (*_, second, best) in enumerate(np.argsort(scores, axis=1, kind="stable")):
        # Two devices may share a speaker or a room, so a pair needs twice the score of three.
        score = max(scores[own, second], scores[own, best] / 2)
        if not (surety := np.interp(score, _SUSPICIOUS, (0, 1))):
            continue
        pair, way = residual[compared[[own, best]]] - usual, ways[own, best]
        push = np.outer(way, way @ pair.mean(axis=0))
        # Beside a hostile majority the honest stand out too, but by what they do not send.
        sent = np.tensordot(residual, push) - max(np.vdot(usual, push), 0)
        shares = ratio(sent, np.tensordot(pair, push).min())
        found = np.maximum(found, surety * np.interp(shares, _INVOLVED, (0, 1)))
    return found


def _pair_scores(whole: Floats, residual: Floats) -> tuple[Floats, Floats]:
    """How one-way each pair of senders is, and which way, as a unit vector over the classes.

    The score is the share of their residuals that they have in common and that goes one way,
    times how much less of that clean data explains than is usual. Another camera goes many ways,
    a class that both have in plenty is mostly explained, and people who sit as others stand trade
    two classes.
    """
    products = np.einsum("icf,jdf->ijcd", residual, residual, optimize=True)
    sizes, vectors = np.linalg.eigh((products + products.swapaxes(2, 3)) / 2)
    shared, ways = sizes[..., -1].clip(min=0), vectors[..., -1]
    np.fill_diagonal(shared, 0)
    energy, whole_energy = (np.square(part).sum(axis=(1, 2)) for part in (residual, whole))
    along = np.linalg.norm(ways @ whole, axis=2)
    usual = max(np.median(ratio(energy, whole_energy)), _LEAST_USUAL)
    novelty = (ratio(shared, along * along.T) / usual - 1).clip(0, _MOST_NOVEL)
    share = ratio(shared, np.sqrt(np.outer(energy, energy)))
    size = ratio(shared, np.median(energy)).clip(max=1)
    second = np.sort(np.abs(ways), axis=-1)[..., -2]
    return share * novelty * size * np.interp(second, _TRADE, (1, 0)), ways


def _pushes(
    updates: Updates,
    space: TriggerSpace,
    subspace: CleanSubspace,
    round: Round,
    state: dict[str, Any],
) -> NDArray[np.float32] | None:
    """How each input of the widest dense layer moves each class, by an update and its residual."""
    keys = {id(parameter): key for key, parameter in subspace.parameters.items()}
    layers = [
        layer
        for layer in space.network.module.modules()
        if isinstance(layer, nn.Linear) and id(layer.weight) in keys
    ]
    if not layers:
        return None
    layer = max(reversed(layers), key=lambda layer: layer.weight.shape[1])
    key, (outputs, inputs) = keys[id(layer.weight)], layer.weight.shape
    rng = np.random.default_rng(state.setdefault("seed", int(round.rng.integers(1 << 32))))
    classes = rng.permutation(space.classes)[:_MOST_CLASSES].tolist()
    space.network.load(round.model)
    slopes = torch.stack([_slope(space, layer, target) for target in classes])
    changes = torch.tensor(updates.columns(round.layout.spans[key])).view(-1, outputs, inputs)
    whole = (slopes - slopes.mean(dim=0)) @ changes
    both = torch.stack([whole, subspace.residual(key, whole)], dim=1)
    if inputs > _MOST_INPUTS:
        # A random projection about keeps dot products.
        both = both @ torch.from_numpy(rng.standard_normal((inputs, _MOST_INPUTS), np.float32))
    return both.nan_to_num(0, 0, 0).numpy()


def _slope(space: TriggerSpace, layer: nn.Linear, target: int) -> Tensor:
    """How that class's logit grows with the layer's outputs, on clean samples."""
    shift = torch.zeros(len(layer.weight), device=layer.weight.device, requires_grad=True)
    batch = space.clean(torch.arange(min(_SAMPLES, len(space.labels))))
    with (
        layer.register_forward_hook(lambda _, __, output: output + shift.to(output)),
        space.network.evaluating(gradients=True),
    ):
        logits = space.logits_of()(batch)
        [slope] = gradients(logits[:, target].sum(), [shift], space.network.module)
    return slope.cpu()
