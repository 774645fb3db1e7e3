"""What a server remembers of the rounds as a whole."""

from common.config.schema import TrainSettings
from edge_server.defenses.base import Round

_MEMORY = 0.7
_SMALL = 0.4


def steadied(name: str, value: float, round: Round) -> float:
    """A moving average, for what one round reads from few samples."""
    means = round.state.setdefault("trends", {})
    means[name] = float(_MEMORY * means.get(name, value) + (1 - _MEMORY) * value)
    return float(means[name])


def small_length(usual: float, round: Round) -> float:
    """A length that is never suspect: a part of what was once `usual`.

    As a model converges, a client with a few hard samples stands far out from those with none.
    """
    lr = TrainSettings.among(round.settings).lr
    peak = max(steadied("length", usual / lr, round), round.state.get("peak", 0.0))
    round.state["peak"] = peak
    return float(_SMALL * peak * lr)
