"""Finding a defense or an attack by the name that a user wrote."""

from dataclasses import dataclass
from importlib.metadata import entry_points

from common.config.errors import InputError
from common.config.section import suggest
from common.config.user_code import load_object


@dataclass(frozen=True)
class Catalog:
    kind: str
    built_in: dict[str, type]

    def _installed(self) -> dict[str, str]:
        return {point.name: point.value for point in entry_points(group=f"hedgerow.{self.kind}s")}

    def names(self) -> list[str]:
        return [*self.built_in, *sorted(self._installed().keys() - self.built_in.keys())]

    def find(self, name: str) -> object:
        if name in self.built_in:
            return self.built_in[name]
        if reference := name if ":" in name else self._installed().get(name):
            return load_object(reference)
        raise InputError(f"There is no {self.kind} {name!r}. {suggest(name, self.names())}")
