"""Measuring how far a model does what an attacker wants."""

from itertools import chain

from client.attacks.base import Attack
from common.config.errors import InputError
from common.training.comparison import hits
from common.training.network import Network
from common.training.samples import Samples
from common.training.weights import Weights


def check_fit(name: str, attack: Attack, network: Network, samples: Samples) -> int:
    """Refuse options that the task cannot meet, and return its number of classes, if any."""
    outputs = network.count_outputs(samples)
    classes = 0 if samples.is_numeric else outputs
    try:
        for part in attack.parts():
            part.check(next(samples.in_order()), classes)
    except ValueError as error:
        raise InputError(f"The attack {name} does not fit the task: {error}") from None
    return classes


def targeted_success(
    attack: Attack, network: Network, model: Weights, samples: Samples
) -> float | None:
    """The share of the attack's goal that is met, or None where it has none in `samples`."""
    if attack.goal(samples.batch(slice(1))) is None:
        return None
    goals = (goal for goal in map(attack.goal, samples.in_order()) if goal and len(goal[1]))
    if (first := next(goals, None)) is None:
        return None
    return float(hits(*network.outputs(model, chain([first], goals))).mean())
