"""Looking inside a model, without changing the weights that it has loaded."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from common.training.network import Network
from common.training.weights import Weights


def function_of(network: Network, model: Weights) -> Callable[[Tensor], Tensor]:
    """The logits of `model`, with gradients for the inputs alone."""
    tensors = {key: torch.tensor(array, device=network.device) for key, array in model.items()}

    def logits(inputs: Tensor) -> Tensor:
        network.module.eval()
        placed = inputs.to(network.device, copy=True)
        outputs: Tensor = torch.func.functional_call(network.module, tensors, (placed,))
        return outputs.cpu()

    return logits


def dense_layers(network: Network) -> list[tuple[str, nn.Linear]]:
    found = [(n, m) for n, m in network.module.named_modules() if isinstance(m, nn.Linear)]
    if not found:
        raise ValueError("it reads a dense layer, and the model has no nn.Linear.")
    return found


def tapped(logits: Callable[[Tensor], Tensor], layer: nn.Module, inputs: Tensor) -> list[Tensor]:
    """What goes into `layer`, and what comes out."""
    seen: list[Tensor] = []

    def keep(_: nn.Module, given: tuple[Tensor], result: Tensor) -> None:
        # An activation may go on to change the result in place.
        seen[:] = (values.flatten(1).cpu().clone() for values in (given[0], result))

    with layer.register_forward_hook(keep):
        logits(inputs)
    return seen
