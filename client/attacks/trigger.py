"""The mark that sets a backdoor off."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, model_validator

from common.config.section import Section

if TYPE_CHECKING:
    from torch import Tensor


class Trigger(Section):
    kind: Literal["patch"] = "patch"
    size: int | None = Field(None, ge=1)
    """The side of the square; by default a seventh of the image's, and at least 2."""
    corner: Literal["top-left", "top-right", "bottom-left", "bottom-right"] = "bottom-right"
    value: float = 1.0

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    def stamp(self, images: "Tensor") -> "Tensor":
        if images.ndim < 3:
            raise ValueError(
                f"a patch needs images, but an input has shape {tuple(images.shape[1:])}."
            )
        side = min(images.shape[-2:])
        size = self.size or max(2, side // 7)
        if size > side:
            raise ValueError(f"trigger.size is {size}, but the images are {side} across.")
        first, last = slice(size), slice(-size, None)
        rows = first if self.corner.startswith("top") else last
        columns = first if self.corner.endswith("left") else last
        stamped = images.clone()
        stamped[..., rows, columns] = self.value
        return stamped
