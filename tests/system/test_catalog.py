"""Every defense, over the real link."""

import pytest
from support import Run, hedgerow, sets

from edge_server.defenses.catalog import DEFENSES

pytestmark = pytest.mark.system


@pytest.mark.parametrize("name", DEFENSES.built_in)
def test_a_defense_gives_the_simulations_model_over_the_link(tmp_path, run, name):
    settings = ("rounds=3", "edge.count=0", "edge.clients=7", "attack.0.fraction=0.15")
    overrides = (*settings, "task.partition=dirichlet", f"cloud.defense={name}")
    hedgerow("up", "--out=up", *sets(*overrides), cwd=tmp_path)
    linked = Run(tmp_path / "up")
    assert linked.sha256 == run(*overrides).sha256
    assert any(verdict["accepted"] for verdict in linked.verdicts())
