"""The built-in demo through `hedgerow up`, over ten seeds, defended and not."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_page import publish, table

SEEDS = range(10)
SETTINGS = {
    "`hedge` at both tiers": [],
    "FedAvg at both tiers": ["--set=edge.defense=fedavg", "--set=cloud.defense=fedavg"],
}


def run(seed: int, overrides: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        command = [sys.executable, "-m", "hedgerow", "up", f"--out={out}", f"--set=seed={seed}"]
        started = time.perf_counter()
        subprocess.run([*command, *overrides], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        rounds = map(json.loads, (out / "rounds.jsonl").read_text().splitlines())
        banned = {v["node"] for record in rounds for v in record["verdicts"] if v["banned"]}
        summary = json.loads((out / "summary.json").read_text())
    return summary | {"seconds": seconds, "wronged": len(banned - set(summary["attackers"]))}


def row(label: str, runs: list[dict]) -> list[str]:
    def span(values: list[float]) -> str:
        return f"{min(values):.1f} to {max(values):.1f}"

    def total(key: str) -> int:
        return sum(run["detection"][key] for run in runs)

    caught = sum(len(set(run["banned"]) & set(run["attackers"])) for run in runs)
    honest = total("honest_rejected") + total("honest_accepted")
    return [
        label,
        span([100 * run["accuracy"] for run in runs]),
        f"{caught} of {sum(len(run['attackers']) for run in runs)}",
        str(sum(run["wronged"] for run in runs)),
        f"{total('honest_rejected')} of {honest}",
        span([run["seconds"] for run in runs]),
    ]


if __name__ == "__main__":
    header = ["Defense", "Accuracy, %", "Attackers banned", "Honest nodes ever banned"]
    header += ["Honest updates rejected", "Whole command, s"]
    rows = [row(label, [run(seed, sets) for seed in SEEDS]) for label, sets in SETTINGS.items()]
    publish("demo", table(header, rows))
