"""What is to be unlearned. It is part of the cloud's state, so an unlearning resumes."""

from typing import Literal

from pydantic import Field

from common.config.section import Section


class Order(Section):
    method: Literal["federaser", "distill"]
    forgotten: list[str]
    """Those of earlier unlearnings too."""
    newly: list[str]
    lineage: int
    through: int
    """The last round of the run that it starts from."""
    interval: int = Field(2, ge=1)
    effort: float = Field(0.4, gt=0, le=1)
