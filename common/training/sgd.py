"""torch's SGD without its Optimizer class, whose first use imports the compiler for a second."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.sgd import sgd


class Sgd:
    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        lr: float,
        momentum: float,
        weight_decay: float = 0,
        fused: bool = False,
    ) -> None:
        self._velocities: dict[torch.Tensor, torch.Tensor | None] = dict.fromkeys(parameters)
        self.param_groups: list[dict[str, Any]] = [
            {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        ]
        self._fused = fused

    @torch.no_grad()
    def step(self) -> None:
        slopes = {p: p.grad for p in self._velocities if p.grad is not None}
        velocities = [self._velocities[parameter] for parameter in slopes]
        # The fused kernel starts all velocities or none, and a layer may sit a step out.
        is_uniform = len({velocity is None for velocity in velocities}) == 1
        sgd(
            list(slopes),
            list(slopes.values()),
            velocities,
            foreach=False,
            fused=self._fused and is_uniform,
            dampening=0,
            nesterov=False,
            maximize=False,
            **self.param_groups[0],
        )
        self._velocities.update(zip(slopes, velocities, strict=True))

    def zero_grad(self) -> None:
        for parameter in self._velocities:
            parameter.grad = None
