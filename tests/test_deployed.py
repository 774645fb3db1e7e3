"""Provisioned nodes, each started by its own command."""

import json
import os
import signal

import pytest
from deployment import Deployment
from support import DEMO, Run, eventually, hedgerow, scrape, sets

from hedgerow.ca.provision import provision
from hedgerow.plan import Plan


@pytest.mark.system
def test_nodes_start_in_any_order_resume_and_give_the_simulations_model(tmp_path, processes, run):
    attack = "attack.0={name='label-flip', source=3, target=8, nodes=['client-0-1', 'client-0-2']}"
    overrides = ("rounds=60", "edge.count=1", "edge.clients=3", "edge.quorum=1.0", attack)
    deployment = Deployment(processes, *overrides)
    hedgerow(
        "provision",
        DEMO,
        "--out=kits",
        "--reproducible",
        *sets(*deployment.overrides),
        cwd=tmp_path,
    )
    deployment.start("client", "client-0-0")
    deployment.start("attacker", "client-0-1", "client-0-2")
    deployment.wait_for("client-0-0", "nothing listens on")
    deployment.start("edge", "edge-0")
    deployment.start("cloud", "cloud", extra=["--out=run"])
    deployment.wait_for("cloud", "round 8:")
    for name in ("cloud", "edge-0", "client-0-0"):
        deployment.kill(name)
    assert not (tmp_path / "run" / "summary.json").exists()
    for command, name in (("cloud", "cloud"), ("edge", "edge-0"), ("client", "client-0-0")):
        deployment.start(command, name)
    assert deployment.exit_codes() == {0}
    assert "resuming after round" in processes.log("cloud")
    assert f"metrics http://{deployment.metrics['edge-0']}/metrics" in processes.log("edge-0")

    deployed, simulated = Run(tmp_path / "run"), run(*overrides)
    assert deployed.sha256 == simulated.sha256 and deployed.verdicts() == simulated.verdicts()
    assert deployed.summary["attackers"] is deployed.summary["attack_success"] is None
    hedgerow("evaluate", "run", "kits/client-0-1", "kits/client-0-2", cwd=tmp_path)
    evaluated = Run(tmp_path / "run").summary
    for key in ("attackers", "attack_success", "accuracy", "detection"):
        assert evaluated[key] == simulated.summary[key]


def test_a_round_closes_at_its_deadline_and_waits_below_quorum(tmp_path, processes):
    overrides = (
        "rounds=100000",
        "edge.count=0",
        "edge.clients=2",
        "cloud.deadline_s=1",
        "attack=[]",
    )
    deployment = Deployment(processes, *overrides)
    provision(Plan.load(None, deployment.overrides).nodes.values(), tmp_path / "kits")
    deployment.start("cloud", "cloud", extra=["--out=run"])
    deployment.start("client", "client-0-0")
    deployment.start("attacker", "client-0-1", env=os.environ | {"HEDGEROW_ATTACK": "non-finite"})
    deployment.wait_for("cloud", "rejected client-0-1: non-finite")
    deployment.wait_for("cloud", "client-0-0 connected")

    def cloud(*key):
        return scrape(deployment.metrics["cloud"])[key]

    clients = [deployment.running[name] for name in ("client-0-1", "client-0-0")]
    try:
        clients[0].send_signal(signal.SIGSTOP)
        eventually(lambda: cloud("hedgerow_rejections_total", "timeout") >= 2)
        clients[1].send_signal(signal.SIGSTOP)
        eventually(lambda: cloud("hedgerow_below_quorum"))
        stalled = cloud("hedgerow_rounds_total")
        eventually(lambda: processes.log("cloud").count("0 of 2 replied") >= 2)
        assert cloud("hedgerow_rounds_total") == stalled
    finally:
        for client in clients:
            client.send_signal(signal.SIGCONT)
    eventually(lambda: cloud("hedgerow_rounds_total") > stalled + 2)
    deployment.kill("cloud")
    lines = (tmp_path / "run" / "rounds.jsonl").read_text().splitlines()
    assert [json.loads(line)["round"] for line in lines] == list(range(1, len(lines) + 1))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["edge", "client-0-1"], "Run `hedgerow client`"),
        (["client", "ca"], "is not a usable kit"),
        (["attacker", "client-0-1"], "Name one with --attack"),
        (["attacker", "client-0-1", "--attack", "{name='noise', sigma=-1}"], "sigma"),
        (["attacker", "client-0-1", "--attack", "{name='ipm', knowledge='full'}"], "simulate"),
        (["attacker", "edge-0", "client-0-1", "--attack=noise"], "Give its kit alone"),
    ],
)
def test_a_kit_in_the_wrong_hands_is_refused(tmp_path, arguments, expected):
    provision(Plan.load(None, ["attack=[]"]).nodes.values(), tmp_path)
    assert expected in hedgerow(*arguments, cwd=tmp_path, code=2).stderr
