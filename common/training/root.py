"""A server's trusted samples: to score models on, and to train on as a client would."""

from collections.abc import Callable

from torch import Tensor

from common.config.schema import TrainSettings
from common.training.network import Yardstick
from common.training.samples import BatchFilter, Indices, Samples
from common.training.trainer import Trainer
from common.training.weights import Weights


class RootSet(Yardstick):
    def __init__(
        self, trainer: Trainer, samples: Samples, client_samples: int | None = None, passes: int = 1
    ) -> None:
        """A child's update comes from `passes` local rounds on about `client_samples` each."""
        super().__init__(trainer.network, samples)
        self._trainer = trainer
        self._samples = samples
        self._client_samples = client_samples or len(samples)
        self._passes = passes

    def train(
        self,
        start: Weights,
        settings: TrainSettings,
        seed: bytes,
        rows: Indices | None = None,
        batch_filter: BatchFilter | None = None,
    ) -> Weights:
        # As many steps as a client takes, or the result would be far shorter than theirs.
        per_epoch = max(1, round(self._client_samples / settings.batch_size))
        steps = settings.steps or (settings.epochs or 1) * per_epoch
        same_length = settings.model_copy(update={"steps": steps * self._passes, "epochs": None})
        samples = self._samples if rows is None else self._samples.subset(rows)
        return self._trainer.train(start, samples, same_length, (seed,), batch_filter)[0]

    def tune(
        self,
        start: Weights,
        settings: TrainSettings,
        seed: bytes,
        penalty: Callable[[Tensor], Tensor],
    ) -> Weights:
        """Train on the task's loss plus a `penalty` on the logits."""
        plain = self._trainer.recipe.loss
        trainer = self._trainer.with_loss(lambda out, labels: plain(out, labels) + penalty(out))
        return trainer.train(start, self._samples, settings, (seed,))[0]
