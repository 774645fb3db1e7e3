"""The `hedgerow` command, as users run it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import APPS, HEDGEROW, Run, eventually, hedgerow, scrape, sets

import hedgerow as api
from cloud_server.run_folder import RunFolder


def test_the_version_and_a_help_that_is_grouped_and_whole():
    assert hedgerow("--version").stdout == f"hedgerow {api.__version__}\n"
    overview, one = hedgerow("--help").stdout, hedgerow("simulate", "--help").stdout
    assert "\nRun one node:\n  cloud " in overview and "...\n" not in overview.partition("\n")[2]
    assert "placements, skews and seeds." in " ".join(overview.split())
    assert one.count("A federation file") == 1 and "\\[" not in one


def test_the_demo_runs_and_equals_its_simulation(tmp_path, run):
    done = hedgerow("up", cwd=tmp_path)
    [folder] = (tmp_path / "runs").iterdir()
    result, simulated = Run(folder), run()
    assert result.accuracy >= 0.93 and result.sha256 == simulated.sha256
    assert result.verdicts() == simulated.verdicts()
    assert result.summary["uplink_bytes"] == simulated.summary["uplink_bytes"]
    attackers = ", ".join(result.summary["attackers"])
    assert (
        f"rejected {attackers} (banned)" in done.stdout
        and f"Banned           {attackers}" in done.stdout
    )
    assert "\x1b" not in done.stdout and done.stderr == ""
    assert not any("PRIVATE KEY" in path.read_text(errors="ignore") for path in folder.rglob("*.*"))


@pytest.mark.system
def test_up_and_any_number_of_workers_agree_on_a_federation_with_everything(tmp_path, run):
    overrides = (
        *("rounds=3", "edge.clients=[4, 6, 5]", "edge.sample=0.8", "edge.local_rounds=2"),
        *("task.partition=dirichlet", "task.model=small-cnn", "edge.defense=flame"),
        "attack.0={name='false-alarm', fraction=0.3}",
        "attack.1={name='a3fl', steps=2, nodes=['edge-2', 'client-0-0', 'client-0-1'], norm=1}",
        "attack.1.schedule.start=2",
    )
    hedgerow("up", "--out", tmp_path / "up", "--record-round=2", *sets(*overrides))
    assert {path.name for path in (tmp_path / "up" / "updates").iterdir()} == {
        "cloud-round-2.npz",
        *(f"edge-{edge}-round-2-{local}.npz" for edge in range(3) for local in (1, 2)),
    }
    hedgerow("simulate", "--out", tmp_path / "three", "--workers=3", *sets(*overrides))
    assert Run(tmp_path / "up").sha256 == Run(tmp_path / "three").sha256 == run(*overrides).sha256


@pytest.mark.system
def test_stock_parts_and_bad_replies_cross_the_real_link(tmp_path, run):
    overrides = (
        *("rounds=12", "attack=[]", "edge.count=1", "edge.defense=flwr:FedMedian"),
        *(f"task.client_app={APPS}/stock_client.py:app", "task.run_config.steps=5"),
        f"nodes.client-0-0.client_app={APPS}/hostile_client.py:app",
    )
    hedgerow("up", "--out", tmp_path / "up", *sets(*overrides))
    result, simulated = Run(tmp_path / "up"), run(*overrides)
    assert result.accuracy > 0.9 and result.sha256 == simulated.sha256
    assert result.reasons("client-0-0") == simulated.reasons("client-0-0")


@pytest.mark.system
def test_init_runs_as_it_is_beside_a_users_client_and_common_files(tmp_path):
    hedgerow("init", ".", cwd=tmp_path)
    (tmp_path / "client.py").write_text("raise SystemExit('the wrong client')")
    (tmp_path / "common.py").write_text("DROPOUT = 0.1")
    task = tmp_path / "task.py"
    edited = task.read_text().replace(
        "torch.nn.ReLU()", "torch.nn.ReLU(), torch.nn.Dropout(DROPOUT)"
    )
    task.write_text(f"from common import DROPOUT\n{edited}")
    # A task file makes torch import Triton, whose nanobind would list leaks at the end.
    assert hedgerow("up", "federation.toml", "--out", "up", cwd=tmp_path).stderr == ""
    script = "import hedgerow; print(hedgerow.simulate('federation.toml')['model_sha256'])"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    result = Run(tmp_path / "up")
    assert result.accuracy > 0.9 and result.sha256 == printed.strip()
    assert "exists already" in hedgerow("init", ".", cwd=tmp_path, code=2).stderr
    assert "DROPOUT" in task.read_text()


def members_of_group(group):
    def is_live_member(stat):
        try:
            state, _, process_group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            return False
        return state != "Z" and int(process_group) == group

    return sum(map(is_live_member, Path("/proc").glob("[0-9]*/stat")))


@pytest.mark.parametrize(
    ("command", "number", "code"),
    [
        ("up", signal.SIGINT, 130),
        pytest.param("up", signal.SIGKILL, -9, marks=pytest.mark.system),
        ("simulate", signal.SIGINT, 130),
    ],
)
def test_no_process_outlives_an_interrupted_run(tmp_path, processes, command, number, code):
    arguments = ["--workers=2"] if command == "simulate" else []
    process = processes.start(
        "lab",
        HEDGEROW,
        command,
        "--out=run",
        "--set=rounds=100000",
        *arguments,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    eventually(lambda: " 6/" in processes.log("lab"))
    assert members_of_group(process.pid) == (15 if command == "up" else 3)
    if command == "up":
        check_metrics(json.loads((tmp_path / "run" / "targets.json").read_text()))
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(60) == code
    eventually(lambda: members_of_group(process.pid) == 0, 30)
    assert "Traceback" not in processes.log("lab")
    assert number == signal.SIGKILL or not list(tmp_path.glob("hedgerow-*"))


def check_metrics(targets):
    nodes = {target["labels"]["node"]: scrape(target["targets"][0]) for target in targets}
    assert len(nodes) == 16
    for metrics in nodes.values():
        assert metrics["hedgerow_rounds_total",] >= 6
        assert metrics["hedgerow_certificate_expiry_timestamp_seconds",] > time.time() + 300 * 86400
    # The three attackers raise no alarms, so they have nothing to remember.
    commits = sorted(m["hedgerow_phase_duration_seconds_count", "commit"] for m in nodes.values())
    assert commits[:3] == [1] * 3 and commits[3] >= 6
    cloud, edge = nodes["cloud"], nodes["edge-0"]
    assert cloud["hedgerow_accuracy",] > 0.9 and cloud["hedgerow_connected_nodes",] == 3
    assert edge["hedgerow_bans_total",] == edge["hedgerow_banned_nodes",] == 1
    assert edge["hedgerow_rejections_total", "contrary"] >= 1
    assert edge["hedgerow_link_bytes_total", "received", "children"] > 6 * 4 * 19_000
    assert sum(("hedgerow_attack_success",) in metrics for metrics in nodes.values()) == 3


def test_a_run_never_takes_anothers_folder(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not empty" in hedgerow("up", "--out", tmp_path, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    monkeypatch.chdir(tmp_path)
    assert len({RunFolder.claim(None, run).path for run in range(5)}) == 5


def test_a_fault_in_a_node_of_up_is_shown_as_bad_input(tmp_path):
    (tmp_path / "task.py").write_text("def model(): return 1\ndef data(node, split): ...")
    done = hedgerow("up", "--set=task.file=task.py", "--out=run", cwd=tmp_path, code=2)
    assert "must return a torch.nn.Module" in done.stderr and not (tmp_path / "run").exists()


def test_list_shows_methods_with_their_options():
    listed = json.loads(hedgerow("list", "--json").stdout)
    assert {"siren", "flame", "multi-krum"} <= {method["name"] for method in listed["defenses"]}
    assert {"badnets", "false-alarm"} <= {method["name"] for method in listed["attacks"]}
    assert "scale = 4.0" in hedgerow("list").stdout


def test_bad_input_is_reported_before_torch_or_flower_loads(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    errors = hedgerow("up", "--set=edge.defense=krun", code=2).stderr
    assert "Did you mean 'krum'?" in errors and "pydantic" in errors
    assert "torch" not in errors and "flwr" not in errors
    with pytest.raises(ValueError, match="Cannot read missing"):
        api.simulate("missing.toml")


@pytest.mark.system
def test_an_interrupt_that_a_library_swallows_still_ends_the_run(tmp_path):
    hedgerow("init", tmp_path)
    with (tmp_path / "task.py").open("a") as task:
        task.write("import signal\ntry: signal.raise_signal(signal.SIGTERM)\nexcept: pass\n")
    arguments = ("federation.toml", "--workers=1", "--set=rounds=100000")
    hedgerow("simulate", *arguments, cwd=tmp_path, code=128 + signal.SIGTERM)
