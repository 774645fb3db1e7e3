"""A provisioned federation on loopback, whose nodes can be killed and started again.

Each node runs the real command in a forked process, so that a restart need not import torch.
"""

import json
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import hedgerow.malicious
import hedgerow.servers  # noqa: F401
from hedgerow import cli
from hedgerow.ca.provision import provision
from hedgerow.plan import TEMPLATES, Plan

FORK = multiprocessing.get_context("fork")
DEMO = TEMPLATES / "demo.toml"


def free_addresses(count: int) -> list[str]:
    """Below the kernel's own range, which could lend a dead server's port to a dialling child."""
    found = []
    for port in range(12_000 + os.getpid() % 800 * 10, 21_000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                found.append(f"127.0.0.1:{port}")
        if len(found) == count:
            return found
    raise SystemExit("There are no free ports.")


def _terminate(process: multiprocessing.process.BaseProcess) -> None:
    process.kill()
    process.join()


class Cluster:
    def __init__(self, folder: Path, overrides: list[str], stack: ExitStack) -> None:
        self.folder = folder
        self._stack = stack
        topology = Plan.load(None, overrides).topology
        names, servers = [*topology.servers, *topology.clients], topology.servers
        addresses = zip(servers, free_addresses(len(servers)), strict=True)
        placed = [f"nodes.{name}.address={address}" for name, address in addresses]
        placed += [f"nodes.{name}.metrics=127.0.0.1:0" for name in names]
        self.plan = Plan.load(None, [*overrides, *placed])
        kits = provision(self.plan.nodes.values(), folder / "kits", reproducible=True)
        self.kits = {kit.config.name: kit for kit in kits}
        self.processes: dict[str, multiprocessing.process.BaseProcess] = {}
        # The first optimizer imports much of torch.
        torch.optim.SGD([torch.zeros(1)])

    @classmethod
    @contextmanager
    def of(cls, overrides: list[str]) -> Iterator["Cluster"]:
        with TemporaryDirectory(prefix="hedgerow-") as folder, ExitStack() as stack:
            cluster = cls(Path(folder), overrides, stack)
            try:
                yield cluster
            except AssertionError:
                for log in sorted(cluster.folder.glob("*.log")):
                    print(f"--- {log.name}", *log.read_text().splitlines()[-12:], sep="\n")
                raise

    def fork(self, name: str, work: Callable[[], None]) -> None:
        def logged() -> None:
            os.chdir(self.folder)
            with Path(f"{name}.log").open("a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            work()

        sys.stdout.flush()
        self.processes[name] = process = FORK.Process(target=logged)
        process.start()
        self._stack.callback(_terminate, process)

    def command(self, name: str, arguments: list[str], before: Callable[[], None] = bool) -> None:
        def work() -> None:
            before()
            sys.argv[1:] = arguments
            cli.main()

        self.fork(name, work)

    def start(self, name: str, before: Callable[[], None] = bool) -> None:
        config = self.kits[name].config
        command = "attacker" if config.attack else config.role
        self.command(name, [command, f"kits/{name}", *["--out=run"] * (name == "cloud")], before)

    def kill(self, name: str) -> None:
        _terminate(self.processes[name])

    def rounds_done(self) -> int:
        path = self.folder / "run" / "rounds.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def wait_for_round(self, number: int, patience_s: float = 120) -> None:
        deadline = time.monotonic() + patience_s
        while self.rounds_done() < number:
            assert time.monotonic() < deadline, f"round {number} never came"
            time.sleep(0.01)

    def wait_for_log(self, name: str, text: str, times: int, patience_s: float = 120) -> None:
        log, deadline = self.folder / f"{name}.log", time.monotonic() + patience_s
        while not log.exists() or log.read_text().count(text) < times:
            assert time.monotonic() < deadline, f"{name} never said {text!r} {times} times"
            time.sleep(0.1)

    def wait_for_exit(self, names: list[str], patience_s: float = 120) -> None:
        for name in names:
            self.processes[name].join(patience_s)
            code = self.processes[name].exitcode
            assert code == 0, f"{name} ended with {code}"

    def records(self, run: str = "run") -> list[dict]:
        *lines, _ = (self.folder / run / "rounds.jsonl").read_text().split("\n")
        return list(map(json.loads, lines))

    def results(self, run: str = "run") -> tuple[dict, list[dict]]:
        return json.loads((self.folder / run / "summary.json").read_text()), self.records(run)

    def usage(self, name: str) -> dict[str, float]:
        """Resident and peak memory in MB, threads, open files and processor seconds."""
        folder = Path("/proc", str(self.processes[name].pid))
        fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
        return {
            "seconds": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
            "memory": int(fields["VmRSS"].split()[0]) / 1024,
            "peak": int(fields["VmHWM"].split()[0]) / 1024,
            "threads": int(fields["Threads"]),
            "files": len(os.listdir(folder / "fd")),  # noqa: PTH208
        }
