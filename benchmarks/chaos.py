"""Kill nodes with SIGKILL at seeded random moments. Each run must end as an unbroken one does."""

import argparse
import hashlib
import os
import random
import signal
import time
from collections import Counter
from itertools import count

from cluster import DEMO, FORK, Cluster
from results_page import publish, table

from common.link import server, uplink

ROUNDS = 12
BASE = [f"rounds={ROUNDS}", "edge.count=2", "edge.quorum=1.0", "cloud.quorum=1.0"]
BASE += ["edge.clients=3", "attack.0.fraction=0.34"]
VARIANTS = [
    [
        *("edge.local_rounds=2", "train.compression=top-k", "cloud.optimizer=momentum"),
        *("task.partition=dirichlet", "task.alpha=0.3", "attack.0.alarm=true"),
    ],
    ["cloud.defense=['siren', {name='flwr:FedAdam', eta=0.02}]", "train.compression=8-bit"],
    ["edge.defense=['siren', 'flame']", "edge.sample=1.0", "edge.optimizer=adam"],
    [],
]
KILLS_A_RUN = 25


class Fuse:
    """Lets a node kill itself between any two steps of a write to disk."""

    def __init__(self) -> None:
        self.steps_left = FORK.Value("i", 0, lock=False)

    def install(self) -> None:
        def fused(step):
            def run(*arguments):
                self._burn()
                step(*arguments)
                self._burn()

            return run

        os.fsync, os.replace = fused(os.fsync), fused(os.replace)
        # A node that is killed as the run ends need not cost each run the full waits.
        uplink.CONTINUATION_S, server.FAREWELL_S = 3.0, 8.0

    def _burn(self) -> None:
        if self.steps_left.value:
            self.steps_left.value -= 1
            if not self.steps_left.value:
                os.kill(os.getpid(), signal.SIGKILL)


def strike(cluster: Cluster, name: str, fuse: Fuse, rng: random.Random) -> str | None:
    """How the node died, or None if its run ended first."""
    process, how = cluster.processes[name], rng.choice(["at any moment", "in mid-commit"])
    if how == "in mid-commit":
        fuse.steps_left.value = rng.randint(1, 12)
        process.join(10)
        fuse.steps_left.value = 0
        process.join(0.05)
    else:
        time.sleep(rng.uniform(0, 0.15))
        cluster.kill(name)
    assert process.exitcode in (None, 0, -signal.SIGKILL), f"{name} ended with {process.exitcode}"
    if process.exitcode != -signal.SIGKILL:
        return None
    time.sleep(rng.uniform(0, 0.1))
    cluster.start(name, fuse.install)
    return how


def broken_run(seed: int, kills: int, tally: Counter) -> None:
    rng = random.Random(seed)
    overrides = [f"seed={seed}", *BASE, *VARIANTS[seed % len(VARIANTS)]]
    with Cluster.of(overrides) as cluster:
        sets = [f"--set={override}" for override in overrides]
        cluster.command("unbroken", ["simulate", str(DEMO), "--out=unbroken", "--workers=1", *sets])
        cluster.wait_for_exit(["unbroken"])
        topology = cluster.plan.topology
        fuses = {name: Fuse() for name in cluster.kits}
        for name in rng.sample(sorted(fuses), len(fuses)):
            cluster.start(name, fuses[name].install)
        for moment in sorted(rng.randint(0, ROUNDS) for _ in range(kills)):
            cluster.wait_for_round(moment)
            name = rng.choice(rng.choice([["cloud"], topology.edges, topology.clients]))
            if how := strike(cluster, name, fuses[name], rng):
                tally[topology.role(name), how] += 1
        cluster.wait_for_exit(list(fuses))
        (summary, rounds), (expected, unbroken) = cluster.results(), cluster.results("unbroken")
        for key in ("model_sha256", "banned", "rejected", "alarms"):
            assert summary[key] == expected[key], f"seed {seed}: {key} differs"
        assert [r["verdicts"] for r in rounds] == [r["verdicts"] for r in unbroken]
        for name in topology.clients:
            final = (cluster.folder / "state" / name / "model.safetensors").read_bytes()
            assert hashlib.sha256(final).hexdigest() == summary["model_sha256"]
        print(f"seed {seed}: equal, {len(summary['banned'])} banned; {tally.total()} kills so far")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--publish", action="store_true")
    options, tally = parser.parse_args(), Counter()
    for runs in count(1):
        broken_run(options.seed + runs - 1, min(options.kills + 4, KILLS_A_RUN), tally)
        if tally.total() >= options.kills:
            break
    ways = ["at any moment", "in mid-commit"]
    rows = [
        [role, *(str(tally[role, way]) for way in ways)] for role in ("cloud", "edge", "client")
    ]
    text = (
        f"{table(['Kills', *ways], rows)}\n\n{tally.total()} kills in {runs} runs; none differed."
    )
    publish("chaos", text) if options.publish else print(text)


if __name__ == "__main__":
    main()
