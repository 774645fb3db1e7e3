"""Users' own models, and data that is already one part for each device."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import APPS, UNDEFENDED

from common.config.errors import InputError
from common.config.paths import on_this_machine
from common.task.tasks import task_of
from hedgerow.node.predict import predict
from hedgerow.plan import TEMPLATES, Plan

HONEST = ("attack=[]", "edge.count=1", *UNDEFENDED)
MODEL = """
def model():
    nn = torch.nn
    body, first, second = nn.Linear(64, 200), nn.Linear(20, 20), nn.Linear(20, 20)
    body.requires_grad_(False)
    second.weight = first.weight
    layers = [body, nn.ReLU(), nn.Linear(200, 20), nn.BatchNorm1d(20), first, nn.ReLU(), second]
    whole = nn.Sequential(nn.Flatten(), *layers, nn.Linear(20, 10))
    whole.register_buffer("mask", torch.tensor([0, -torch.inf]))
    return whole
"""


@pytest.fixture
def task_file(tmp_path):
    path = tmp_path / "task.py"
    path.write_text((TEMPLATES / "task.py").read_text() + MODEL)
    return f"task.file={path}"


def first_task(*overrides, name="cloud"):
    return task_of(Plan.load(None, overrides).nodes[name])


def test_frozen_layers_stay_home_and_tied_ones_travel_once(run, task_file):
    result, network = run(task_file, "rounds=6", *HONEST), first_task(task_file).network
    assert result.accuracy > 0.85
    sent = 200 * 20 + 20 + 4 * 20 + 400 + 2 * 20 + 210
    assert result.summary["uplink_bytes"]["edge_to_cloud"] / 6 == pytest.approx(4 * sent, rel=0.2)
    assert np.array_equal(result.model["1.weight"], network.whole(network.initial)["1.weight"])
    assert np.array_equal(result.model["5.weight"], result.model["7.weight"])
    network.module.load_state_dict(safetensors.torch.load_file(result.folder / "model.safetensors"))


def test_a_node_with_other_frozen_weights_or_classes_refuses_to_train(task_file):
    own = first_task(task_file)
    own.check_terms(first_task(task_file, name="client-0-0").terms)
    with pytest.raises(InputError, match="frozen weights"):
        own.check_terms(first_task(task_file, "seed=1").terms)
    with pytest.raises(InputError, match="classes or columns"):
        own.check_terms(first_task(task_file, "task.classes=[9,8,7,6,5,4,3,2,1,0]").terms)


def test_a_stock_client_app_gets_the_whole_state_dict(task_file):
    app = f"nodes.client-0-0.client_app={APPS / 'stock_client.py'}:app"
    assert {"1.weight", "5.weight", "7.weight"} <= first_task(task_file, app).network.initial.keys()


def test_fine_tuning_starts_from_the_given_weights(run, task_file, tmp_path, caplog):
    trained = safetensors.torch.load_file(
        run(task_file, "rounds=6", *HONEST).folder / "model.safetensors"
    )
    path = tmp_path / "base.safetensors"
    safetensors.torch.save_file(trained, path)
    tuning = (task_file, f"task.weights={path}", "rounds=1", "train.steps=1", *HONEST)
    tuned = run(*tuning, "seed=5")
    assert tuned.accuracy > 0.85 and np.array_equal(tuned.model["1.weight"], trained["1.weight"])
    safetensors.torch.save_file(trained | {"8.weight": torch.zeros(1000, 20)}, path)
    assert run(*tuning, "seed=6").accuracy < 0.6 and "fits 8.weight" in caplog.text
    safetensors.torch.save_file({"8.bias": trained["8.bias"]}, path)
    with pytest.raises(InputError, match=r"frozen '1\.bias'"):
        run(*tuning, "seed=7")


def test_only_the_cloud_needs_the_weights_of_a_model_with_nothing_frozen(tmp_path):
    missing = f"task.weights={tmp_path / 'base.safetensors'}"
    assert first_task(missing, name="client-0-0").network.initial
    with pytest.raises(InputError, match="cannot read"):
        assert first_task(missing).network


def test_fedprox_adds_its_pull_to_the_gradient():
    plan = Plan.load(None, ["train.momentum=0", "train.steps=2"])
    task, settings = task_of(plan.nodes["client-0-1"]), plan.federation.train
    start, samples = task.network.initial, task.data(plan.nodes["client-0-1"], "train")

    def trained(**changes):
        model, _ = task.trainer.train(start, samples, settings.model_copy(update=changes), (0,))
        return task.network.layout.difference(model, start)

    pulled, plain, first_step = trained(proximal_mu=3.0), trained(), trained(steps=1)
    np.testing.assert_allclose(pulled - plain, -settings.lr * 3 * first_step, atol=1e-6)
    assert np.abs(pulled - plain).max() > 1e-4


@pytest.mark.parametrize(
    ("ours", "flowers"),
    [
        ("{name='momentum', beta=0.5}", "{name='flwr:FedAvgM', server_momentum=0.5}"),
        ("'adam'", None),
    ],
)
def test_server_optimizers_speed_up_slow_training(run, ours, flowers):
    slow = ("rounds=8", "train.steps=2", "train.lr=0.01", *HONEST)
    result = run(*slow, f"cloud.optimizer={ours}")
    assert result.accuracy > run(*slow).accuracy + 0.1
    if flowers:
        reference = run(*slow, "edge.count=0", "edge.clients=4", f"cloud.defense={flowers}")
        flat = run(*slow, "edge.count=0", "edge.clients=4", f"cloud.optimizer={ours}")
        for key, array in reference.model.items():
            np.testing.assert_allclose(flat.model[key], array, atol=1e-5)


@pytest.fixture
def site(tmp_path):
    """Image folders for a cloud and two devices. Each device lacks a class."""
    pixels, labels = load_digits(n_class=3, return_X_y=True)
    for index, (row, label) in enumerate(zip(pixels, labels, strict=True)):
        node = ("root", "test", "left", "right")[index // 3 % 4]
        if (node, label) not in (("left", 0), ("right", 1)):
            path = tmp_path / "site" / node / "abc"[label] / "shoot" / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image = Image.fromarray((row * 15).astype(np.uint8).reshape(8, 8))
            image.resize((8 + 8 * (node == "left"),) * 2).save(path)
    (tmp_path / "site" / "left" / "@eaDir").mkdir()
    shutil.copy(path, tmp_path / "site" / "left" / "@eaDir")
    (tmp_path / "site" / "federation.toml").write_text("""rounds = 6
        task = { data = "{node}", test = "test" }
        cloud.defense = "fedavg"
        nodes = { cloud.data = "root", left.parent = "cloud", right.parent = "cloud" }""")
    return tmp_path / "site"


def test_devices_that_lack_a_class_do_not_shift_the_labels(run, site):
    result = run(file=site / "federation.toml")
    assert result.accuracy > 0.9
    left = Plan.load(site / "federation.toml").nodes["left"]
    answers = list(predict(left, result.folder / "model.safetensors", site / "test" / "c"))
    assert np.mean([answer["class"] for answer in answers] == np.array("c")) > 0.85


def test_torchvisions_image_folder_is_held_to_the_listed_classes(run, site):
    (site / "left" / "@eaDir").rename(site / "litter")
    (site / "task.py").write_text("""import torch
from torchvision import datasets, transforms as T
def model(): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
def data(node, split, path):
    return datasets.ImageFolder(path, T.Compose([T.Resize(8), T.ToTensor()]))
""")
    with pytest.raises(InputError, match="List every class"):
        run("task.file=task.py", file=site / "federation.toml")
    listed = run("task.file=task.py", "task.classes=['a','b','c']", file=site / "federation.toml")
    assert listed.accuracy > 0.9


def test_a_moved_device_finds_its_files_in_the_current_folder(site, tmp_path, monkeypatch):
    left = Plan.load(site / "federation.toml").nodes["left"]
    (device := tmp_path / "device").mkdir()
    shutil.move(site / "left", device)
    shutil.rmtree(site)
    monkeypatch.chdir(device)
    moved = on_this_machine(left, None, None)
    assert set(next(task_of(moved).data(moved, "train").in_order())[1].tolist()) == {1, 2}
    assert on_this_machine(left, None, tmp_path / "other").data == str(tmp_path / "other")


def test_a_client_without_data_or_a_server_without_a_root_set_is_named(site):
    file = site / "federation.toml"
    with pytest.raises(InputError, match="left has no data"):
        Plan.load(file, ["task={test='test'}"])
    with pytest.raises(InputError, match="needs a root set"):
        Plan.load(file, ["nodes.cloud={}", "cloud.defense=siren"])
