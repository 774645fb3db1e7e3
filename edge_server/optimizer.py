"""Server momentum (Hsu et al., arXiv 1909.06335) and Adam (Reddi et al., ICLR 2021)."""

import numpy as np

from common.config.schema import OptimizerSettings
from common.state.store import State
from common.training.weights import Vector

_DEFAULT_LR = {"momentum": 1.0, "adam": 0.01}
_SQUARES_BETA = 0.99
_ADAPTIVITY = 1e-3


def step(settings: OptimizerSettings, update: Vector, before: State) -> tuple[Vector, State]:
    """The step for a round's aggregate, and the state to keep if that step stands."""
    lr, beta = settings.lr or _DEFAULT_LR[settings.name], settings.beta
    own = before if before.get("name") == settings.name else {}
    with np.errstate(over="ignore", invalid="ignore"):
        if settings.name == "momentum":
            velocity = beta * own.get("mean", 0) + update
            return lr * velocity, {"name": settings.name, "mean": velocity}
        mean = beta * own.get("mean", 0) + (1 - beta) * update
        squares = _SQUARES_BETA * own.get("squares", 0) + (1 - _SQUARES_BETA) * update**2
        # An infinite square would freeze its coordinate for good.
        squares = np.nan_to_num(squares)
        state = {"name": settings.name, "mean": mean, "squares": squares}
        return lr * mean / (np.sqrt(squares) + _ADAPTIVITY), state
