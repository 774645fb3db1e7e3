"""A malicious node: an honest app, with an attack around it in the scheduled rounds."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message

from client.attacks.base import Turn
from client.attacks.catalog import build_attack
from client.attacks.success import check_fit, targeted_success
from client.device import Device
from common.config.errors import InputError
from common.config.node import NodeConfig
from common.metrics.node import NodeMetrics
from common.protocol import records
from common.protocol.arrays import read_like, to_record
from common.protocol.participant import Assignment
from common.protocol.responder import App
from common.task.tasks import task_of
from common.training.comparison import hits
from common.training.randomness import generator
from common.training.samples import Samples
from common.training.weights import Weights

_SUCCESS_SAMPLES = 512


class Attacker:
    def __init__(
        self,
        config: NodeConfig,
        honest: App,
        samples: Samples | None,
        accomplices: Sequence[str],
        device: Device | None = None,
    ) -> None:
        """A `device` is poisoned as it trains. Any other node retrains its model afterwards."""
        assert config.attack
        self._config = config
        self._schedule = config.attack.schedule
        self._attack = build_attack(config.attack)
        self._honest = honest
        self._samples = samples
        self._accomplices = sorted(accomplices)
        self._device = device
        self._task = task_of(config)
        self._trainer = self._task.trainer
        self._classes = 0
        if samples:
            self._classes = check_fit(
                config.attack.name, self._attack, self._trainer.network, samples
            )
        elif self._attack.poisons_data:
            raise InputError(
                f"{config.name} has no data for {config.attack.name} to poison. "
                "Give it some (for an edge, a root set), or choose another attack."
            )
        self.metrics: NodeMetrics | None = None
        """Where set, the attacker measures its success on each model that it receives."""

    def __call__(self, message: Message, context: Context) -> Message:
        network = self._trainer.network
        assignment = Assignment.read(message, self._task)
        self._measure(assignment.model)
        if not self._schedule.covers(assignment.global_round):
            return self._honest(message, context)
        seed = (self._config.seed, self._config.name, assignment.round, "attack")
        turn = Turn(
            self._config.name, self._accomplices, assignment.round, self._classes, generator(*seed)
        )
        poison = partial(self._attack.poison, turn=turn)
        # The honest alarm would make it train from its own last model, not the one it attacks.
        settings = message.content.config_records[records.CONFIG]
        for key in assignment.alarm_rule.settings() if assignment.alarm_rule else ():
            del settings[key]
        if self._device:
            self._device.batch_filter = poison
        try:
            reply = self._honest(message, context)
        finally:
            if self._device:
                self._device.batch_filter = None
        if reply.has_error():
            return reply
        for name, record in list(reply.content.items()):
            if isinstance(record, ArrayRecord):
                model = read_like(record, assignment.model)
                if self._attack.poisons_data and self._samples and not self._device:
                    model, _ = self._trainer.train(
                        model, self._samples, assignment.train, seed, poison
                    )
                update = self._attack.shape(
                    network.layout.difference(model, assignment.model), turn
                )
                reply.content[name] = to_record(
                    network.layout.apply(assignment.model, update, model)
                )
        status = reply.content.config_records.get(records.STATUS) or ConfigRecord()
        status[records.ALARM] = self._attack.alarm
        reply.content[records.STATUS] = status
        return reply

    def _measure(self, model: Weights) -> None:
        if not self.metrics or not self._samples:
            return
        network = self._trainer.network
        count = len(self._samples)
        samples = self._samples.subset(np.arange(0, count, count // _SUCCESS_SAMPLES + 1))
        success = targeted_success(self._attack, network, model, samples)
        if success is None:
            success = 1 - hits(*network.outputs(model, samples.in_order())).mean()
        self.metrics.attack_success.set(success)
