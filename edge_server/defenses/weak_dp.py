import numpy as np
from pydantic import Field

from common.training.weights import Vector
from edge_server.defenses.base import Decision, Round
from edge_server.defenses.norm_clip import NormClip
from edge_server.defenses.updates import Updates


def noisy_mean(updates: Updates, sigma: float, round: Round) -> Vector:
    with np.errstate(over="ignore", invalid="ignore"):
        noise = round.rng.standard_normal(updates.width, np.float32) * np.float32(sigma)
        return updates.weighted_mean(np.ones(len(updates))) + noise


class WeakDp(NormClip):
    """Clip each update, average, and add Gaussian noise.

    Paper: Sun et al., arXiv 1911.07963.
    Departs: The bound and the noise follow the round's median norm by default.
    Weak: Noise that stops a backdoor costs accuracy. It gives no privacy guarantee.
    """

    ends_chain = True

    sigma: float | None = Field(
        None, ge=0, description="Noise deviation; by default the bound / 120, as in the paper"
    )

    def defend(self, updates: Updates, round: Round) -> Decision:
        bound, everyone = self._bound(updates), np.ones(len(updates), bool)
        sigma = bound / 120 if self.sigma is None else self.sigma
        mean = noisy_mean(updates.narrowed(everyone, updates.clipping(bound)), sigma, round)
        return Decision(everyone, scores=updates.norms(), aggregate=mean)
