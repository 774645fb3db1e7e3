"""What every node must agree on, so that one input means the same to all of them."""

import hashlib
import unicodedata

from pydantic import Field

from common.config.errors import InputError
from common.config.section import Section, suggest


def plain_text(text: str) -> str:
    """Without the spacing and the Unicode form in which systems differ."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loose_text(text: str) -> str:
    return plain_text(unicodedata.normalize("NFKC", text)).casefold()


class Column(Section):
    name: str
    mean: float = 0.0
    scale: float = 1.0
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        """How many inputs it becomes."""
        return len(self.categories) if self.categories else 1


class DataSchema(Section):
    """Provisioning takes it from the operator's trusted data, and puts it into every kit."""

    classes: list[str] | None = None
    """None for regression."""
    image_shape: list[int] | None = None
    label: Column | None = None
    features: list[Column] = Field(default_factory=list)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.image_shape or [sum(column.width for column in self.features)])

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    def differs_only_in_scales(self, other: "DataSchema") -> bool:
        scales = {"mean", "scale"}
        leave: dict[str, dict[str, set[str]] | set[str]] = {
            "label": scales,
            "features": {"__all__": scales},
        }
        return self.model_dump(exclude=leave) == other.model_dump(exclude=leave)


def class_index(name: str, classes: list[str], where: object) -> int:
    if (name := plain_text(name)) not in classes:
        raise InputError(
            f"{where}: {name!r:.80} is no class of this federation. {suggest(name, classes)} "
            "If it is a new class, list them all in task.classes and provision again."
        )
    return classes.index(name)
