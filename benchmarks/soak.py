"""Memory, threads, open files and disk of both server tiers while clients come and go."""

import random

from cluster import Cluster
from results_page import publish, table

MARKS = (100, 400, 700, 1000)
ROUNDS_BETWEEN_CHANGES = 5


def main() -> None:
    rng, rows, away, restarts = random.Random(0), [], None, 0
    overrides = ["rounds=100000", "edge.count=2", "edge.deadline_s=1", "cloud.deadline_s=30"]
    with Cluster.of([*overrides, "train.steps=2"]) as cluster:
        for name in cluster.kits:
            cluster.start(name)
        for number in range(ROUNDS_BETWEEN_CHANGES, MARKS[-1] + 1, ROUNDS_BETWEEN_CHANGES):
            cluster.wait_for_round(number)
            for server in ("cloud", "edge-0") if number in MARKS else ():
                usage, state = cluster.usage(server), cluster.folder / "state" / server
                disk = sum(path.stat().st_size for path in state.glob("[!.]*")) / 2**20
                figures = [f"{usage[key]:.0f}" for key in ("memory", "threads", "files")]
                rows.append([server, str(number), *figures, f"{disk:.1f}"])
            if away:
                cluster.start(away)
                restarts += 1
            cluster.kill(away := rng.choice(cluster.plan.topology.clients))
    header = ["Server", "Round", "Memory, MB", "Threads", "Open files", "State, MB"]
    rows.sort(key=lambda row: row[0])
    publish("soak", f"{table(header, rows)}\n\nClients were killed and restarted {restarts} times.")


if __name__ == "__main__":
    main()
