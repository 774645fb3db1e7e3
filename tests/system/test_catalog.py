"""Every defense and every attack, over the real link."""

import json
import subprocess
import sys
from itertools import cycle

import pytest
from support import APPS, Run

from client.attacks.catalog import ATTACKS
from edge_server.defenses.catalog import DEFENSES

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

FLAT = ("rounds=3", "edge.count=0", "edge.clients=8", "task.partition=dirichlet", "train.steps=5")


def pairs(on_rankings, *more_chains):
    chains, attacks = (
        [name for name, method in catalog.built_in.items() if method.needs_rankings == on_rankings]
        for catalog in (DEFENSES, ATTACKS)
    )
    assert len(chains) >= len(attacks)
    return zip([*chains, *more_chains], cycle(attacks), strict=False)


PAIRS = [*pairs(False, "['meta-fl', 'partfedavg']"), *pairs(True, "{name='frl', top=0.3}")]
CASES = {
    f"{chain} under {name}": (*FLAT, f"cloud.defense={chain}", f"attack.0.name={name}")
    for chain, name in PAIRS
}
CASES["votes and cohorts at both tiers"] = (
    *("rounds=7", "edge.defense=['meta-fl', {name='baffle', lookback=4}]"),
    "cloud.defense=['meta-fl', {name='baffle', lookback=4}]",
    "attack.0={name='sign-flip', scale=30, nodes='client-0-0', schedule={once=6}}",
)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    folder, command = tmp_path_factory.mktemp("up"), [sys.executable, APPS / "many_ups.py"]
    subprocess.run(command, cwd=folder, input=json.dumps([*CASES.values()]), text=True, check=True)
    return {case: Run(folder / str(number)) for number, case in enumerate(CASES)}


@pytest.mark.parametrize("case", CASES)
def test_the_link_gives_the_simulations_result(linked, run, case):
    over_tls, simulated = linked[case], run(*CASES[case])
    assert over_tls.sha256 == simulated.sha256
    assert over_tls.summary["attacks"] == simulated.summary["attacks"]
    assert any(verdict["accepted"] for verdict in over_tls.verdicts())
    assert "error" not in {verdict["reason"] for verdict in over_tls.verdicts()}


def test_a_vote_rolls_back_over_the_link(linked):
    assert "voted against" in " ".join(linked["votes and cohorts at both tiers"].rounds[5]["notes"])
