from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.rehearsal import made_up_update
from edge_server.defenses.updates import Floats, Updates

if TYPE_CHECKING:
    from torch import Tensor

_HIDDEN, _LATENT = 128, 20
_KEPT_EXAMPLES = 64
_LARGEST_INPUT = 1e6
# New examples and training steps.
_FIRST_ROUND, _LATER_ROUNDS = (12, 100), (3, 20)


def above_the_mean(errors: Floats) -> np.ndarray:
    return np.asarray(errors > errors.mean() * (1 + 1e-6))


class SpectralVae(Defense):
    """Drop the updates that an autoencoder of clean ones rebuilds worse than the average.

    Paper: Li et al., arXiv 2002.00211.
    Departs: It trains as the run goes, on updates made from the root set. It is smaller.
    Weak: It always drops someone, and one huge update hides milder ones.
    """

    needs_root = True

    coordinates: int = Field(512, ge=1, le=65536, description="How many it looks at, at random")

    def defend(self, updates: Updates, round: Round) -> Decision:
        import torch

        from edge_server.defenses import small_nets

        state, rng, width = round.state, round.rng, min(self.coordinates, updates.width)
        is_new = len(state.get("columns", ())) != width
        if is_new:
            state["columns"] = np.sort(rng.choice(updates.width, width, replace=False))
            state["examples"] = np.empty((0, width), np.float32)
            state["weights"] = small_nets.fresh([width, _HIDDEN, _HIDDEN, 2 * _LATENT], rng)
            state["weights"] += small_nets.fresh([_LATENT, _HIDDEN, _HIDDEN, width], rng)
        count, steps = _FIRST_ROUND if is_new else _LATER_ROUNDS
        added = [made_up_update(round)[state["columns"]] for _ in range(count)]
        state["examples"] = examples = np.vstack([state["examples"], *added])[-_KEPT_EXAMPLES:]
        centre, spread = examples.mean(axis=0, dtype=float), examples.std(dtype=float) or 1

        def standard(rows: np.ndarray) -> "Tensor":
            return torch.tensor((rows - centre) / spread).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)

        def losses(weights: list["Tensor"], rows: "Tensor", noise: "Tensor") -> list["Tensor"]:
            mean, log_variance = small_nets.apply(weights[:6], rows.float()).chunk(2, dim=1)
            variance = log_variance.clamp(max=10).exp()
            rebuilt = small_nets.apply(weights[6:], mean + noise * (variance + 1e-9).sqrt())
            divergence = (mean**2 + variance - log_variance - 1).sum(dim=1) / 2
            return [(rebuilt - rows).square().sum(dim=1), divergence]

        clean = standard(examples)

        def training_loss(weights: list["Tensor"]) -> "Tensor":
            noise = torch.from_numpy(rng.standard_normal((len(clean), _LATENT), np.float32))
            return torch.add(*losses(weights, clean, noise)).mean()

        state["weights"] = small_nets.fitted(state["weights"], training_loss, steps, 1e-3)
        seen = standard(updates.columns(state["columns"]))
        errors = losses(small_nets.tensors(state["weights"]), seen, torch.zeros(1))[0].numpy()
        return Decision(~above_the_mean(errors), "reconstruction", errors)
