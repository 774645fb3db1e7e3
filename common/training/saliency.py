"""Hou et al.'s filter (IEEE TII 2022): few pixels explain the answer for a triggered image."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass

import torch
from torch import Tensor
from torch.nn import functional

Logits = Callable[[Tensor], Tensor]

_KEY = "xai-filter"
_PATH_POINTS = 8
_CELLS_ACROSS = 7


def _margin(logits: Tensor, predicted: Tensor) -> Tensor:
    return logits.gather(1, predicted[:, None])[:, 0] - logits.mean(dim=1)


def _slopes(logits: Logits, images: Tensor, predicted: Tensor) -> Tensor:
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        return torch.autograd.grad(_margin(logits(images), predicted).sum(), images)[0]


def _gradient(logits: Logits, images: Tensor, predicted: Tensor) -> Tensor:
    return _slopes(logits, images, predicted) * (images - _plain(images))


def _integrated(logits: Logits, images: Tensor, predicted: Tensor) -> Tensor:
    plain, points = _plain(images), (torch.arange(_PATH_POINTS) + 0.5) / _PATH_POINTS
    slopes = [_slopes(logits, plain.lerp(images, point), predicted) for point in points]
    return torch.stack(slopes).mean(dim=0) * (images - plain)


def _occlusion(logits: Logits, images: Tensor, predicted: Tensor) -> Tensor:
    cells = torch.eye(_CELLS_ACROSS**2).view(-1, 1, _CELLS_ACROSS, _CELLS_ACROSS)
    masks, plain = functional.interpolate(cells, images.shape[-2:]), _plain(images)
    whole = _margin(logits(images), predicted)
    drops = [whole - _margin(logits(images.lerp(plain, mask)), predicted) for mask in masks]
    return torch.einsum("mn,mchw->nchw", torch.stack(drops), masks)


def _plain(images: Tensor) -> Tensor:
    """Each image's own median colour, which stands for the absence of a pixel."""
    return images.flatten(2).median(dim=2).values[..., None, None].expand_as(images)


EXPLAINERS = {"gradient": _gradient, "integrated": _integrated, "occlusion": _occlusion}


@torch.no_grad()
def saliency(explainer: str, logits: Logits, images: Tensor) -> Tensor:
    """For the predicted class, a map of each image from 0 to 1."""
    maps = EXPLAINERS[explainer](logits, images, logits(images).argmax(dim=1))
    # A lone pixel's value is mostly noise.
    maps = functional.avg_pool2d(maps.sum(dim=1, keepdim=True), 3, 1, 1).clamp(min=0)
    return maps / maps.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)


@dataclass(frozen=True)
class SaliencyFilter:
    explainer: str
    alpha: float
    """A pixel above this is salient."""
    most: float
    """An image with at most so many salient pixels is flagged."""

    def settings(self) -> dict[str, str]:
        return {_KEY: " ".join(map(str, astuple(self)))}

    @classmethod
    def among(cls, settings: Mapping[str, object]) -> "SaliencyFilter | None":
        match str(settings.get(_KEY, "")).split():
            case [explainer, alpha, most] if explainer in EXPLAINERS:
                return cls(explainer, float(alpha), float(most))
        return None

    def examine(self, logits: Logits, images: Tensor) -> tuple[Tensor, Tensor]:
        """Which images are flagged, and their salient pixels."""
        salient = saliency(self.explainer, logits, images) > self.alpha
        counts = salient.flatten(1).sum(dim=1)
        return (counts > 0) & (counts <= self.most), salient
