"""The active party's own part of the model."""

import torch
from torch import Tensor, nn

from common.config.node import NodeConfig
from common.training.network import seed_torch
from common.vertical.holdings import Holdings
from common.vertical.part import bottom_model

_HIDDEN = 32
_LOUDEST = 8
_LEAST_WIDTH = 10


class Head(nn.Module):
    """Without a top layer, the parties' outputs add up to the logits."""

    def __init__(self, node: NodeConfig, holdings: Holdings, parties: int) -> None:
        super().__init__()
        assert node.vertical
        outputs, has_top = holdings.schema.outputs, node.vertical.top
        self.width = max(outputs, _LEAST_WIDTH) if has_top else outputs
        self.own = bottom_model(node, holdings.shape, self.width) if holdings.shape[-1] else None
        seed_torch(node.seed, "top")
        joined = self.width * (parties + bool(self.own))
        layers = [nn.Linear(joined, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)]
        self.top = nn.Sequential(*layers) if has_top else None
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, own_inputs: Tensor, outputs: list[Tensor]) -> Tensor:
        parts = [*outputs, self.own(own_inputs)] if self.own else outputs
        if not self.top:
            return torch.stack(parts).sum(dim=0) + self.bias
        # No party can drown the others by being loud.
        levelled = [
            part / (part.norm(dim=1, keepdim=True) / _LOUDEST).clamp(min=1) for part in parts
        ]
        logits: Tensor = self.top(torch.cat(levelled, dim=1))
        return logits + self.bias
