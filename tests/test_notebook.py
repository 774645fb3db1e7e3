"""`hedgerow.simulate` with a dict, and with objects from the caller's own program."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.utils.data import TensorDataset

import hedgerow
from common.config.errors import InputError
from hedgerow.notebook import load_task, write_task_file

NOTEBOOK = """
import json, pathlib, numpy, torch, hedgerow
from helper import SCALE
from sklearn.datasets import load_digits

pixels, labels = load_digits(return_X_y=True)

class Digits(torch.utils.data.Dataset):
    def __init__(self, rows): self.rows = rows
    def __len__(self): return len(self.rows)
    def __getitem__(self, n):
        return torch.tensor(pixels[self.rows[n]] / SCALE).float(), int(labels[self.rows[n]])

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)
    def forward(self, inputs): return self.layer(inputs)

def loss(outputs, labels):
    pathlib.Path("loss-was-called").touch()
    return torch.nn.functional.cross_entropy(outputs, labels)

parts = [Digits(range(first, len(labels), 5)) for first in range(5)]
settings = {"rounds": numpy.int64(3), "train": {"lr": 0.2, "steps": None}}
settings["task"] = {"weights": pathlib.Path("start.safetensors")}
data = dict(zip(("north", "south", "east"), parts))
print(json.dumps(hedgerow.simulate(
    settings, model=Net(), data=data, root=parts[3], test=parts[4], loss=loss, workers=2, out="run"
)))
"""


@pytest.mark.system
def test_objects_from_main_train_in_several_workers(tmp_path):
    start = {"layer.weight": torch.zeros(10, 64), "layer.bias": torch.zeros(10)}
    save_file(start, tmp_path / "start.safetensors")
    (tmp_path / "helper.py").write_text("SCALE = 16")
    printed = subprocess.check_output([sys.executable, "-c", NOTEBOOK], cwd=tmp_path)
    assert json.loads(printed)["accuracy"] > 0.85 and (tmp_path / "loss-was-called").exists()
    first = json.loads((tmp_path / "run/rounds.jsonl").read_text().splitlines()[0])
    assert {verdict["node"] for verdict in first["verdicts"]} == {"north", "south", "east"}


def task_for(folder, **samples):
    (file := folder / "federation.toml").write_text("edge = { count = 1, clients = 2 }")
    model = {"model": torch.nn.Linear(1, 2)}
    return load_task(str(write_task_file(folder, model, samples, file, [])))


def test_one_dataset_is_shared_out_whole_and_each_model_is_a_copy(tmp_path):
    task = task_for(tmp_path, data=TensorDataset(torch.arange(7)), test=["held out"])
    shares = [[int(n) for [n] in task["data"](f"client-0-{i}", "train")] for i in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(7)) and len(shares[0]) == 4
    assert (task["data"]("cloud", "test"), task["data"]("cloud", "root")) == (["held out"], None)
    assert task["model"]() is not task["model"]()


@pytest.mark.parametrize("data", [[range(1)] * 3, {"client-0-0": [], "pump": []}])
def test_datasets_must_match_the_clients(tmp_path, data):
    with pytest.raises(InputError, match="2 clients client-0-0, client-0-1"):
        task_for(tmp_path, data=data)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"file": {"task": {"model": torch.nn.ReLU()}}}, "task.model: a ReLU is no setting"),
        ({"data": [[]]}, "data needs a model"),
        ({"model": Path, "test": []}, "Pass data="),
        ({"model": Path, "data": (np.zeros(3), np.zeros(3))}, "one Dataset for each client"),
        ({"model": Path, "los": print}, "los: give functions for any of loss"),
        ({"model": threading.Lock()}, "cannot be passed"),
    ],
)
def test_mistakes_are_named_before_anything_runs(arguments, problem):
    with pytest.raises(ValueError, match=problem):
        hedgerow.simulate(**arguments)
