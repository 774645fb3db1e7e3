"""A sweep on a Ray cluster of two nodes, both on this machine."""

import subprocess
import sys

import pytest
from support import ROOT, hedgerow, sets

from hedgerow.lab.sweep.folder import SweepFolder

pytestmark = pytest.mark.system

CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster
# Even with usage statistics off, this process asks cloud metadata addresses and reports home.
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, object_store_memory=80 << 20, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
RULE = """
import hedgerow, ray
class Signed(hedgerow.Defense):
    fails: bool = False
    def defend(self, updates, round):
        assert not self.fails, "told to fail"
        return hedgerow.Decision([1] * len(updates), note=ray.get_runtime_context().get_node_id())
"""


def test_both_nodes_run_cells_and_give_the_local_model(tmp_path, monkeypatch, run):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # On a busy machine, workers of low priority take minutes to start.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    # Keeps every address on loopback.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    (tmp_path / "rule.py").write_text(RULE)
    rule, file = f"{tmp_path}/rule.py:Signed", ROOT / "examples" / "sweep.toml"
    # The first two start together, so each takes one node's only core.
    rules = f"'{rule}', {{name='{rule}', fails=false}}, 'median', {{name='{rule}', fails=true}}"
    grid = f"sweep={{defenses=[{rules}]}}"
    small = ("rounds=2", "edge.count=0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        arguments = (file, "--out", tmp_path / "out", "--ray", address, *sets(*small, grid))
        assert "1 of 4 runs failed" in hedgerow("sweep", *arguments, code=1).stderr
    folder = SweepFolder(tmp_path / "out")
    *signed, median, failing = (cell["id"] for cell in folder.cells())
    assert "told to fail" in folder.failure(failing)
    local = run(*small, "cloud.defense=median", file=file)
    assert folder.run(median).summary()["model_sha256"] == local.sha256
    nodes = {next(folder.run(cell).rounds())["notes"][0] for cell in signed}
    assert len(nodes) == 2
