"""The attackers of one attack under one parent, who pool their data and their updates."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial

import numpy as np

from client.attacks.catalog import build_attack
from client.attacks.notebook import Notebook
from client.attacks.scene import Rule, Scene
from client.device import Device, Trained
from common.config.errors import InputError
from common.config.node import NodeConfig, Victim
from common.config.schema import share_of
from common.protocol.participant import Assignment
from common.state.checkpoint import encode
from common.task.tasks import task_of
from common.training.samples import Samples
from common.training.weights import Vector

_LEAST_KNOWN = 3


class Coalition:
    def __init__(
        self,
        config: NodeConfig,
        names: Sequence[str],
        victim: Victim,
        make_rule: Callable[[Scene], Rule],
        notebook: Notebook,
    ) -> None:
        """`config` is any member's. Those in this process join through `samples` and `devices`."""
        assert config.attack
        self.spec = config.attack
        self.names = sorted(names)
        self.task = task_of(config)
        self.attack = build_attack(self.spec).bind(
            self.task.network, notebook.latest(self.spec.name)
        )
        if misfit := self.attack.misfit(config.is_ranked):
            raise InputError(f"The attack {self.spec.name} does not fit: {misfit}")
        self.samples: dict[str, Samples] = {}
        self.devices: dict[str, Device] = {}
        self.overhear: Callable[[], Mapping[str, Vector]] = dict
        """With full knowledge, the updates that the parent's honest children have just sent."""
        self._seed = config.seed
        self._victim = victim
        self._make_rule = make_rule
        self._notebook = notebook
        self._open: tuple[int, Scene] | None = None
        self._trained: dict[str, Trained] = {}

    def scene(self, assignment: Assignment, own: Mapping[str, Vector]) -> Scene:
        """Prepare the round, unless an accomplice has. `own` are updates from other apps."""
        if self._open and self._is_open(assignment, *self._open):
            return self._open[1]
        victim, network = self._victim, self.task.network
        senders = share_of(victim.sample, victim.children)
        scene = Scene(
            round=assignment.round,
            model=assignment.model,
            senders=senders,
            colluders=min(share_of(victim.sample, len(self.names)), senders),
            share=victim.share,
            gather=partial(self._gather, assignment, own),
            make_rule=self._make_rule,
            trainer=self.task.trainer,
            settings=assignment.train,
            samples=dict(sorted(self.samples.items())),
            seed=self._seed,
        )
        self._trained.clear()
        place = (self.spec.name, assignment.run, assignment.round)
        before = self._notebook.before(*place)
        self.attack.bind(network, deepcopy(before)).prepare(scene)
        if encode(self.attack.memory) != encode(before):
            self._notebook.write(*place, before, self.attack.memory)
        self._open = assignment.run, scene
        return scene

    @staticmethod
    def _is_open(assignment: Assignment, run: int, scene: Scene) -> bool:
        return (run, scene.round) == (assignment.run, assignment.round) and all(
            np.array_equal(array, scene.model[key]) for key, array in assignment.model.items()
        )

    def honest_training(self, name: str, assignment: Assignment) -> Trained:
        """Spares a device the training that it has already done for the scene."""
        device = self.devices[name]
        return self._trained.get(name) or device.train_honestly(
            assignment.model, device.samples, assignment
        )

    def _gather(self, assignment: Assignment, own: Mapping[str, Vector]) -> Mapping[str, Vector]:
        if len(overheard := self.overhear()) > 1:
            return overheard
        base, trainer = assignment.model, self.task.trainer
        difference = trainer.network.layout.difference
        known = {**overheard, **own}
        for name in sorted(self.devices):
            self._trained[name] = self.honest_training(name, assignment)
            known[name] = difference(self._trained[name][0], base)
        # A spread needs several updates, so a small coalition trains again on other batches.
        for extra in range(len(known), _LEAST_KNOWN) if self.samples else ():
            name = sorted(self.samples)[extra % len(self.samples)]
            seed = (self._seed, name, assignment.round, "again", extra)
            model, _ = trainer.train(base, self.samples[name], assignment.train, seed)
            known[f"{name}, again {extra}"] = difference(model, base)
        return known
