import pytest
import torch
from support import Run, hedgerow, sets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("command", ["simulate", "up"])
@pytest.mark.parametrize("model", ["small-cnn", "resnet18"])
def test_a_defended_federation_trains_on_cuda(tmp_path, command, model):
    overrides = (
        "task.device=cuda",
        f"task.model={model}",
        "train.lr=0.02",
        "edge.count=2",
        "rounds=12",
    )
    hedgerow(command, "--out", tmp_path / "run", *sets(*overrides))
    result = Run(tmp_path / "run")
    assert result.accuracy > 0.9
    assert result.summary["banned"] == result.summary["attackers"]
