"""What compressed updates save and cost in the arena."""

import json
from itertools import product
from pathlib import Path
from statistics import mean

from arena_runs import Run, execute_all
from results_page import publish, table

SEEDS = (1, 2, 3, 4, 5)
SETTINGS = {
    "Siren, 30% flip labels": ("edge.defense=siren", "cloud.defense=siren"),
    "Median, 30% flip labels": ("edge.defense=median", "cloud.defense=median"),
    "FedAvg, no attack": ("edge.defense=fedavg", "cloud.defense=fedavg", "attack=[]"),
}
CODECS = {
    "none": (),
    "8-bit": ("train.compression=8-bit",),
    "top-k, 10%": ("train.compression=top-k",),
    "top-k, 1%": ("train.compression=top-k", "train.top_k=0.01"),
}


def run(setting: str, codec: str, seed: int) -> Run:
    return Run((f"seed={seed}", *SETTINGS[setting], *CODECS[codec]))


def cells(setting: str, codec: str, cache: Path) -> list[str]:
    plain, packed = (
        [json.loads((run(setting, c, s).folder(cache) / "summary.json").read_text()) for s in SEEDS]
        for c in ("none", codec)
    )
    pairs = list(zip(plain, packed, strict=True))
    costs = [100 * (before["accuracy"] - after["accuracy"]) for before, after in pairs]
    ratios = [
        f"{min(a['uplink_bytes'][hop] / b['uplink_bytes'][hop] for a, b in pairs):.2f}"
        for hop in ("client_to_edge", "edge_to_cloud")
    ]
    accuracy = f"{100 * mean(summary['accuracy'] for summary in packed):.1f}"
    changes = [f"{mean(costs):.2f}", f"{max(costs):.2f}", *ratios]
    return [setting, codec, accuracy, *([""] * 4 if codec == "none" else changes)]


def main() -> None:
    cache = execute_all((run(*case) for case in product(SETTINGS, CODECS, SEEDS)), "compression")
    header = ["Setting", "Compression", "Accuracy, %", "Cost, points", "Worst seed"]
    header += ["Saving, client to edge", "Saving, edge to cloud"]
    publish("compression", table(header, [cells(*row, cache) for row in product(SETTINGS, CODECS)]))


if __name__ == "__main__":
    main()
