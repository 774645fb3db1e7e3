import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, eventually, free_ports

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

BIN = Path(sys.executable).parent


def test_robust_strategy_on_a_superlink_with_supernodes(tmp_path, processes):
    port, *node_ports = free_ports(6)
    address = f"127.0.0.1:{port}"
    home = tmp_path / "flower-home"
    home.mkdir()
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "test"\n[superlink.test]\naddress = "{address}"\ninsecure = true\n'
    )
    env = os.environ | {
        "FLWR_HOME": str(home),
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    }
    loopback = ("--insecure", "--host=127.0.0.1")
    processes.start("link", "flower-superlink", *loopback, f"--port={port}", env=env)
    eventually(lambda: address in processes.log("link"))
    for node, node_port in enumerate(node_ports):
        options = (
            f"--superlink={address}",
            f"--port={node_port}",
            f"--node-config=partition-id={node}",
        )
        processes.start(f"node-{node}", "flower-supernode", *loopback, *options, env=env)
    eventually(lambda: all("SuperNode ID" in processes.log(f"node-{n}") for n in range(5)))
    app = shutil.copytree(ROOT / "examples" / "flower-app", tmp_path / "app")
    command = ["flwr", "run", app, "test", "--stream", "--run-config=rounds=1"]
    output = subprocess.check_output(
        command, env=env, stderr=subprocess.STDOUT, text=True, timeout=400
    )
    assert re.search(r"rejected \d+: non-finite", output), output
    assert re.search(r"rejected \d+: cluster", output), output
    assert float(re.search(r"test accuracy ([\d.]+)", output)[1]) > 0.9
