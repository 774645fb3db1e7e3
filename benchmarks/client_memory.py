"""A client's peak memory beside a bare torch script's, in the image of `make test-deploy`."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from arena_runs import ARENA
from results_page import publish, table

from common.task.datasets import default_data_dir
from hedgerow.ca.provision import provision
from hedgerow.plan import Plan

# The parent of the measured process, which stays small itself.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def capped(folder: Path, *command: str) -> str:
    data = (default_data_dir() / "FashionMNIST" / "raw").resolve()
    mounts = {folder: "/kits", data: "/data/FashionMNIST/raw", Path(__file__).parent: "/benchmarks"}
    options = ["--rm", "--memory=512m", "--memory-swap=512m", "--cpus=1", "--network=host"]
    options += [f"--user={os.getuid()}", "--env=USER=user", "--env=HEDGEROW_DATA_DIR=/data"]
    options += [f"--volume={source.absolute()}:{target}:ro" for source, target in mounts.items()]
    run = ["docker", "run", *options, "--entrypoint=python", "hedgerow-client:test", "-c", *command]
    return subprocess.run(run, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main() -> None:
    with TemporaryDirectory() as scratch:
        kits = Path(scratch)
        provision(
            Plan.load(
                ARENA, ["edge.count=0", "edge.clients=1", "attack=[]", "cloud.defense=siren"]
            ).nodes.values(),
            kits,
        )
        command = [sys.executable, "-m", "hedgerow", "cloud", "cloud"]
        with subprocess.Popen(command, cwd=kits, stdout=subprocess.DEVNULL) as cloud:
            try:
                ours = capped(
                    kits, PEAK, "hedgerow", "client", "/kits/client-0-0", "--state=/tmp/s"
                )
            finally:
                cloud.terminate()
        bare = capped(kits, PEAK, "python", "/benchmarks/bare_client.py", "/data")
        torch = capped(kits, "import torch; print(torch.__version__)")
    row = [f"{float(ours):.0f}", f"{float(bare):.0f}", f"{float(ours) - float(bare):.0f}", torch]
    header = ["`hedgerow client`, MB", "Bare script, MB", "Difference, MB", "The image's torch"]
    publish("client-memory", table(header, [row]))


if __name__ == "__main__":
    main()
