import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_diabetes, load_digits
from support import ROOT, hedgerow
from torch.utils.data import TensorDataset

from client.attacks.poisoned_data import PoisonedData
from client.filters.base import Lesson
from client.filters.de_pois import DePois
from client.filters.loss import Loss
from client.filters.xai import mended
from common.config.data_schema import DataSchema
from common.config.errors import InputError
from common.config.schema import TaskSettings, TrainSettings
from common.training.saliency import EXPLAINERS, SaliencyFilter
from common.training.samples import Samples
from hedgerow.lab.dropout_search import Trial, choose, try_rates
from hedgerow.node.suspects import suspects, trainer_for
from hedgerow.plan import Plan

EXAMPLE = ROOT / "examples" / "filter.toml"
PIXELS, LABELS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(LABELS))
DIGITS = torch.tensor(PIXELS[ORDER] / 16).float().view(-1, 1, 8, 8), torch.tensor(LABELS[ORDER])


def trainer():
    return trainer_for(DataSchema(classes=list("0123456789"), image_shape=[1, 8, 8]))


def part(rows):
    return DIGITS[0][rows], DIGITS[1][rows]


@pytest.mark.parametrize(("chosen", "least"), [(Loss(), 0.9), (DePois(steps=150), 0.5)])
def test_a_filter_finds_flipped_labels(chosen, least):
    clean = part(np.s_[500:])
    tainted = PoisonedData().taint(clean, trainer(), np.random.default_rng(0))
    is_poison = (tainted[1] != clean[1]).numpy()
    lesson = Lesson.of(Samples(TensorDataset(*part(np.s_[:500]))), len(is_poison), trainer())
    flagged = chosen.scores(Samples(TensorDataset(*tainted)), lesson) > 0
    assert is_poison.mean() == pytest.approx(0.2, abs=0.01)
    assert flagged[is_poison].mean() > least and flagged[~is_poison].mean() < 0.12


def test_colliding_samples_keep_their_labels_and_fool_a_model():
    clean, own = part(np.s_[:600]), trainer()
    inputs, labels = PoisonedData(kind="collision").taint(clean, own, np.random.default_rng(0))
    moved = (inputs != clean[0]).flatten(1).any(dim=1)
    assert torch.equal(labels, clean[1]) and (inputs - clean[0]).abs().max() <= 0.1001
    others = moved & (labels != 0)
    before, after = (
        own.network.module(x[others]).log_softmax(1)[:, 0].mean() for x in (clean[0], inputs)
    )
    assert moved.sum() == 120 and after > before + 2


def test_the_command_lists_the_rows_of_wrong_amounts_and_only_reads(tmp_path):
    table = load_diabetes(as_frame=True).frame.assign(target=lambda t: 900 * t.bmi + 500 * t.s5)
    table[:200].to_csv(tmp_path / "trusted.csv", index=False)
    table.loc[[210, 300], "target"] += 400
    table[200:].to_csv(data := tmp_path / "data.csv", index=False, sep=";", decimal=",")
    before = data.read_bytes()
    lines = hedgerow("filter", data, "--trusted", tmp_path / "trusted.csv").stdout.splitlines()
    assert {json.loads(line)["row"] for line in lines[:2]} == {12, 102} and len(lines) < 30
    assert data.read_bytes() == before


def test_images_are_named_by_their_files(tmp_path):
    for place, (image, label) in enumerate(zip(*part(DIGITS[1] < 2), strict=True)):
        folder = (
            tmp_path / ("trusted" if place < 100 else "data") / str(int(label) ^ (place == 150))
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image[0] * 255)).save(folder / f"{place}.png")
    found = list(suspects(tmp_path / "data", tmp_path / "trusted", Loss(), TaskSettings()))
    assert found[0]["file"].endswith("150.png") and len(found) < 10


def test_devices_drop_their_poison_before_they_train(run, tmp_path):
    patch = ("attack.0.kind=patch", "attack.0.share=0.2", "rounds=6")
    (plain := tmp_path / "plain.toml").write_text(
        EXAMPLE.read_text().replace("[filter]", "").replace('name = "loss"', "")
    )
    assert run(*patch, file=plain).summary["attack_success"] > 0.9
    filtered = run(*patch, file=EXAMPLE)
    assert filtered.summary["attack_success"] < 0.3 and filtered.accuracy > 0.88


def test_a_device_with_its_own_data_needs_trusted_samples_named(run, tmp_path):
    table = pd.DataFrame(PIXELS[ORDER]).add_prefix("p").assign(label=LABELS[ORDER])
    table[:300].to_csv(tmp_path / "trusted.csv", index=False)
    table[300:600].to_csv(tmp_path / "test.csv", index=False)
    table[600:].assign(label=lambda t: 9 - t.label).to_csv(tmp_path / "own.csv", index=False)
    own = (
        f"task={{test='{tmp_path}/test.csv', data='{tmp_path}/own.csv'}}",
        "attack=[]",
        "rounds=3",
    )
    with pytest.raises(InputError, match=r"filter\.trusted"):
        Plan.load(EXAMPLE, own)
    assert run(*own, f"filter.trusted={tmp_path}/trusted.csv", file=EXAMPLE).accuracy > 0.8


def corner_model(images):
    """Class 0 if the corner is white; else 1 or 2 by the brightness of the upper half."""
    upper = images[:, 0, :14].mean(dim=(1, 2))
    corner = images[:, 0, -4:, -4:].mean(dim=(1, 2))
    return torch.stack([20 * corner - 8, 8 * upper, 1 - 8 * upper], dim=1)


@pytest.mark.parametrize("explainer", EXPLAINERS)
def test_a_saliency_filter_blurs_and_relabels_only_the_patched_image(explainer):
    images = torch.zeros(2, 1, 28, 28)
    images[:, :, :12], images[0, :, -4:, -4:] = 0.6, 1
    handed = SaliencyFilter.among(SaliencyFilter(explainer, 0.3, 60).settings())
    inputs, labels = mended(handed, corner_model, (images, torch.tensor([0, 1])))
    assert labels.tolist() == [1, 1] and torch.equal(inputs[1], images[1])
    assert inputs[0, :, -4:, -4:].max() < 0.1


def test_the_server_hands_out_filters_that_change_training(run, monkeypatch):
    met = set()
    monkeypatch.setattr("client.device.mended", lambda handed, _, batch: met.add(handed) or batch)
    run("rounds=5", "edge.count=0", "edge.clients=12", "attack=[]", "cloud.defense=['xai-filter']")
    assert {handed.explainer for handed in met} == set(EXPLAINERS)


@pytest.mark.parametrize(
    ("form", "least", "most"), [("gradients", 0.6, 0.8), ("activations", 0, 0.5)]
)
def test_dropout_of_gradients_leaves_that_share_of_weights_alone(form, least, most):
    own, samples = trainer(), Samples(TensorDataset(*DIGITS))
    plain, dropped, again = (
        own.train(
            own.network.initial, samples, TrainSettings(steps=1, dropout=p, dropout_of=form), ()
        )[0]["1.weight"]
        for p in (0, 0.7, 0)
    )
    assert least <= (dropped == own.network.initial["1.weight"]).mean() <= most
    assert not np.allclose(dropped, plain) and np.array_equal(plain, again)


def test_the_search_takes_the_sharpest_fall_that_keeps_accuracy():
    trials = [Trial(0, 9, 0.9), Trial(0.3, 8, 0.9), Trial(0.6, 5, 0.88), Trial(0.9, 0, 0.5)]
    assert [choose(trials, lost).rate for lost in (0.01, 0.03, 1)] == [0.3, 0.6, 0.9]
    tried = try_rates(
        Plan.load(None, ["rounds=5", "task.root_size=200", "train.dropout_of=activations"])
    )
    assert tried[0].instability > 2 * tried[-1].instability and tried[0].accuracy > 0.8
