"""What the lab keeps from its servers: their history, and if asked the matrices they judge."""

from collections.abc import Container
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from cloud_server.run_folder import RunFolder
from common.config.errors import RunError
from common.config.schema import CLOUD
from common.state.files import write_atomically
from common.training.weights import Vector
from edge_server.defenses.updates import Updates
from edge_server.tier import Tier

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Recorder:
    run: RunFolder
    rounds: Container[int]
    """Global rounds."""

    def attach(self, tier: Tier) -> None:
        server = tier.strategy.server.name
        tier.keep_history(self.run.history / f"{server}.sqlite", syncs=False)
        per_global = tier.serving.local_rounds if server != CLOUD else 1

        def record(number: int, updates: Updates, aggregate: Vector | None) -> None:
            done, local = divmod(number - 1, per_global)
            if done + 1 in self.rounds:
                suffix = f"-{local + 1}" if per_global > 1 else ""
                self._save(f"{server}-round-{done + 1}{suffix}.npz", updates, aggregate)

        tier.strategy.on_judged = record

    def _save(self, name: str, updates: Updates, aggregate: Vector | None) -> None:
        np.savez(
            data := BytesIO(),
            format_version=FORMAT_VERSION,
            updates=updates.columns(slice(None)),
            senders=np.array(updates.names, str),
            samples=[sender.samples for sender in updates.senders],
            aggregate=np.zeros(updates.width, np.float32) if aggregate is None else aggregate,
        )
        try:
            self.run.updates.mkdir(exist_ok=True)
            write_atomically(self.run.updates / name, data.getvalue(), mode=0o600)
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.run.updates}: {error.strerror}. Record fewer rounds."
            ) from None
