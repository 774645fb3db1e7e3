"""Evidence that an update harms the task. 1 is enough to reject, and below 0 is in its favour."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from common.training.weights import Weights
from edge_server.defenses.base import Round
from edge_server.defenses.hedge.familiarity import foreignness
from edge_server.defenses.hedge.lengths import undecayed_peak_length
from edge_server.defenses.updates import Floats, Updates, ratio

_RUINOUS = 0.5
"""The share of what has been learned whose loss rejects."""
_TOLERATED = 0.125
"""The share that an honest sender's model may lose, since it is fitted to one device."""
_LEAST_LEARNED = 0.2
_MOST_CLASSES = 40
_WORTH_TESTING = 0.2
_LONG = 1.5
_OVERLONG = 4.0
_MOST_FOR_LENGTH = 3.0
_SLIGHT = 0.3
_INEXCUSABLE = (1.5, 2.0)
"""Other inputs point away from the true labels only by chance, and so not this far."""

Mask = NDArray[np.bool_]


def harm(
    updates: Updates, contrary: Floats | None, longest: float, trusted: Mask, round: Round
) -> dict[str, Floats]:
    """The evidence by its reason. `contrary` is from `direction`, where the model allows that."""
    evidence = _on_the_root_set(updates, contrary, longest, trusted, round)
    # Near convergence a reversed update loses next to nothing, and may even sharpen the model.
    is_overlong = _is_long(updates, longest, round) & ~trusted
    is_held = is_overlong | _raises_loss(updates, ~trusted & ~is_overlong, longest, round)
    holding = np.where(is_held, _SLIGHT, -np.inf)
    evidence = {reason: np.maximum(own, holding) for reason, own in evidence.items()}
    is_accused = np.max(list(evidence.values()), axis=0) > _SLIGHT
    if not is_accused.any():
        return evidence
    # The root set cannot speak for inputs that it lacks.
    excused = foreignness(updates, trusted & ~is_accused, round)
    if contrary is not None:
        excused *= np.interp(contrary, _INEXCUSABLE, (1, 0))
    return {reason: np.minimum(own, own * (1 - excused)) for reason, own in evidence.items()}


def _on_the_root_set(
    updates: Updates, contrary: Floats | None, longest: float, trusted: Mask, round: Round
) -> dict[str, Floats]:
    assert round.root
    lengths = ratio(updates.norms(), longest)
    if contrary is None:
        lost = _lost_by_loss(updates, lengths, round)
        # If all do worse, that is how this training goes, and the review judges their mean.
        ruinous = _ruinous(lost - max(lost.min(), 0))
        opposed = (-updates.cosines()[:, trusted].mean(axis=1)).clip(max=_SLIGHT)
        return {"ruinous": np.where(trusted, ruinous, np.maximum(ruinous, opposed))}
    # Testing a sender's model takes a pass over the root set, so it waits for a reason.
    is_tested = (contrary > _WORTH_TESTING) | (lengths > 1) | ~trusted
    was_rolled_back = round.state.get("rolled_back", False)
    lost, widely = _lost_shares(updates, is_tested | was_rolled_back, round)
    # Of two classes, a device that has only one points as far the wrong way as wrong labels do.
    is_binary = round.root.spec.classes == 2
    factors = lengths / 0.75 - 1 if is_binary else (lengths / _LONG).clip(min=1)
    # Rollbacks can keep a model untrained, and its features then show a direction only faintly.
    factors = factors * (_MOST_FOR_LENGTH if was_rolled_back else 1)
    weighed = np.where(contrary > 0, contrary * factors.clip(0, _MOST_FOR_LENGTH), contrary)
    # An honest device may draw one class's bounds elsewhere than the root set. It keeps the others.
    telling = np.where(lost < _RUINOUS, widely, lost)
    confirmed = np.minimum(weighed, np.maximum(telling / _TOLERATED, _SLIGHT))
    # A model that a majority has kept from learning has nothing to lose, so a rollback confirms.
    is_evident = _is_long(updates, longest, round) | was_rolled_back
    # A model that is fitted to another camera forgets the root set too, but its update is no longer
    # than a high loss makes it. With two classes, the direction is too weak to reject by itself.
    ruinous = np.minimum(_ruinous(lost), np.inf if is_binary else 2 * lengths / _OVERLONG - 1)
    return {"contrary": np.where(is_evident, weighed, confirmed), "ruinous": ruinous}


def _is_long(updates: Updates, longest: float, round: Round) -> Mask:
    # As the learning rate decays, any device with hard samples comes to stand out by its length.
    return updates.norms() > _LONG * max(longest, undecayed_peak_length(round))


def _ruinous(lost: Floats) -> Floats:
    return (lost - _TOLERATED) / (_RUINOUS - _TOLERATED)


def _raises_loss(updates: Updates, tested: Mask, longest: float, round: Round) -> Mask:
    """Whether the root set's loss is higher along each update than along its reverse."""
    assert round.root
    found, reaches = np.zeros(len(updates), bool), updates.clipping(longest)
    for index in np.flatnonzero(tested).tolist():
        ahead, back = (
            round.root.losses(_along(updates, index, sign * reaches[index], round)).mean()
            for sign in (1, -1)
        )
        found[index] = not ahead <= back
    return found


def _lost_by_loss(updates: Updates, lengths: Floats, round: Round) -> Floats:
    """The loss along each update less that along its reverse; for a long update, the loss alone.

    An honest device overshoots towards its own inputs, which loses in both directions. The reverse
    of an update from wrong targets gains.
    """
    # Half the way at the usual length, and all the way from twice that.
    reaches = lengths.clip(0.5, 1)
    lost, _ = _lost_shares(updates, np.ones(len(updates), bool), round, reaches)
    is_doubtful = (lost > _TOLERATED) & (lengths <= _LONG)
    back, _ = _lost_shares(updates, is_doubtful, round, -reaches)
    return np.where(is_doubtful, lost - back, lost)


def _lost_shares(
    updates: Updates, tested: Mask, round: Round, reaches: Floats | None = None
) -> tuple[Floats, Floats]:
    """How much of all that has been learned each sender's own model has lost; -1 if untested.

    The second figure leaves out the class that lost the most. With `reaches`, each model lies that
    far along its sender's update.
    """
    root = round.root
    assert root
    lost, widely = np.full((2, len(updates)), -1.0)
    if not tested.any():
        return lost, widely

    def errors_of(model: Weights) -> Floats:
        if root.has_classes:
            return misranking(root.logits(model), root.labels)
        return np.array([root.losses(model).mean()])

    sent, untrained = errors_of(round.model), 0.5 if root.has_classes else root.initial_loss
    models = (
        round.model_of(updates, i) if reaches is None else _along(updates, i, reaches[i], round)
        for i in np.flatnonzero(tested).tolist()
    )
    errors = np.array(list(map(errors_of, models)))
    least = min(sent.mean(), errors.mean(axis=1).min())
    learned = max(untrained - least, _LEAST_LEARNED * abs(untrained))
    with np.errstate(invalid="ignore", over="ignore"):
        by_class = np.sort(np.nan_to_num(ratio(errors - sent, learned)).clip(-10, 10))
    lost[tested] = by_class.mean(axis=1).clip(min=-1)
    widely[tested] = by_class[:, : max(1, len(sent) - 1)].mean(axis=1)
    return lost, widely


def _along(updates: Updates, index: int, reach: float, round: Round) -> Weights:
    """The sent model, moved by that share of an update. Buffers move too, but never backwards."""
    sent, share = round.model, max(float(reach), 0)
    with np.errstate(invalid="ignore"):
        buffers = {
            key: np.asarray((1 - share) * sent[key] + share * own) if own.dtype.kind == "f" else own
            for key, own in updates.senders[index].buffers.items()
        }
    return round.layout.apply(sent, float(reach) * updates.row(index), buffers)


def misranking(logits: NDArray[np.float32], labels: NDArray[np.int64]) -> Floats:
    """1 less the area under each class's ROC curve. A bias to some classes leaves it alone."""
    present = np.unique(labels)[:_MOST_CLASSES]
    if not np.isfinite(logits).all():
        return np.ones(len(present))
    is_own = labels[:, None] == present
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
    ranks, count = rankdata(centred[:, present], axis=0), is_own.sum(axis=0)
    wins = (ranks * is_own).sum(axis=0) - count * (count + 1) / 2
    return 1 - ratio(wins, count * (len(labels) - count))
