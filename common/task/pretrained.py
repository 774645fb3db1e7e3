"""Starting from given weights."""

import logging
from pathlib import Path

import safetensors.torch
import torch

from common.config.errors import InputError

log = logging.getLogger("hedgerow.data")


def load_pretrained(module: torch.nn.Module, path: Path, is_first_model: bool) -> None:
    """Only the cloud needs the file, unless some layers are frozen and so never sent."""
    parameters = module.named_parameters(remove_duplicate=False)
    frozen = {key for key, parameter in parameters if not parameter.requires_grad}
    if not is_first_model and not frozen:
        return
    try:
        given = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"task.weights: cannot read {path}: {error}. Name a file that "
            "safetensors.torch.save_model(model, path) wrote."
        ) from None
    state = module.state_dict()
    fitting = {k: v for k, v in given.items() if k in state and v.shape == state[k].shape}
    if not fitting:
        raise InputError(
            f"task.weights: nothing in {path} fits the model. It has keys such as "
            f"{min(given, default='')!r}, and the model {min(state)!r}. Rename them."
        )
    # A file holds tied weights under one of their names.
    filled = {state[key].data_ptr() for key in fitting}
    fresh = [key for key, tensor in state.items() if tensor.data_ptr() not in filled]
    if lacking := frozen.intersection(fresh):
        raise InputError(
            f"task.weights: {path} has nothing that fits the frozen {min(lacking)!r}, which would "
            "stay random. Add it to the file, or unfreeze it."
        )
    if fresh and is_first_model:
        log.warning("%s has nothing that fits %s; starting them afresh", path, ", ".join(fresh[:8]))
    module.load_state_dict(fitting, strict=False)
