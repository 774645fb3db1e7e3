"""An attack on given updates, with no federation around it."""

import numpy as np
import torch
from torch.utils.data import TensorDataset

from client.attacks.base import Turn
from client.attacks.catalog import build_attack
from client.attacks.scene import Scene
from common.config.schema import AttackSpec, MethodSpec, TrainSettings
from common.training.network import Network
from common.training.samples import Samples
from common.training.trainer import Recipe, Trainer
from hedgerow.rehearsed_rule import RehearsedRule


def attack(name, **options):
    return build_attack(AttackSpec(name=name, **options))


def linear(*rows):
    module = torch.nn.Linear(len(rows[0]), len(rows), bias=False)
    module.weight.data = torch.tensor(rows, dtype=torch.float32)
    return module


def scene(honest=((1.0,),), module=None, data=None, rule="fedavg", colluders=1, **more):
    honest = np.array(honest, np.float32)
    network = Network(module or linear([0] * honest.shape[1]))
    spec = MethodSpec.parse(rule if isinstance(rule, dict) else {"name": rule})
    given = {
        "round": 1,
        "model": network.initial,
        "senders": len(honest) + colluders,
        "colluders": colluders,
        "share": 0.25,
        "gather": lambda: {f"h{row}": update for row, update in enumerate(honest)},
        "make_rule": RehearsedRule([spec]).for_scene,
        "trainer": Trainer(network, Recipe()),
        "settings": TrainSettings(steps=1, lr=1.0, momentum=0.0),
        "samples": {"a": Samples(TensorDataset(*data))} if data else {},
    }
    return Scene(**given | more)


def turn(setting=None, name="a", accomplices="ab", round=1):
    return Turn(name, list(accomplices), round, 10, np.random.default_rng(0), setting or scene())


def prepared(chosen, setting, memory=None):
    chosen.bind(setting.trainer.network, {} if memory is None else memory).prepare(setting)
    return chosen


def crafted(chosen, setting, name="a", memory=None):
    return prepared(chosen, setting, memory).shape(None, turn(setting, name))
