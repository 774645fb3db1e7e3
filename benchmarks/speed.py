"""The aggregation rules beside Flower's and ByzFL's, on the same updates in one run."""

import logging
import time
from collections.abc import Callable

# It comes first, since it turns Flower's telemetry off.
import hedgerow

# isort: split
import byzfl
import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from results_page import publish, table

from common.link.grid import ChildGrid
from common.metrics.node import NodeMetrics

SIZES = [(21, 30_000), (20, 1_000_000), (100, 1_000_000)]
LAYERS = 10
REPEATS = 3


class Roster(ChildGrid):
    def connected(self) -> list[str]:
        return list(self.names.values())

    def _send(self, requests: list) -> None:
        raise NotImplementedError("The benchmark makes the replies itself.")


def best_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def strategy_time(strategy: flower.Strategy, matrix: np.ndarray) -> float:
    """From a round's replies to its new model. Ours screens them too."""
    roster = Roster(map(str, range(len(matrix))), NodeMetrics())
    sent = ArrayRecord(np.split(np.zeros_like(matrix[0]), LAYERS))
    times = []
    for number in range(1, REPEATS + 1):
        requests = strategy.configure_train(number, sent, ConfigRecord(), roster)
        replies = []
        for request, row in zip(requests, matrix, strict=True):
            records = {
                "a": ArrayRecord(np.split(row, LAYERS)),
                "m": MetricRecord({"num-examples": 1}),
            }
            replies.append(Message(RecordDict(records), reply_to=request))
        started = time.perf_counter()
        model, _ = strategy.aggregate_train(number, replies)
        times.append(time.perf_counter() - started)
        assert model is not None
    return min(times)


def rows(n: int, d: int) -> list[list[str]]:
    matrix = np.random.default_rng(n).standard_normal((n, d), np.float32)
    f = n // 5
    peers = {
        "fedavg": (byzfl.Average(), flower.FedAvg()),
        "median": (byzfl.Median(), flower.FedMedian()),
        "trimmed-mean": (byzfl.TrMean(f), flower.FedTrimmedAvg(beta=f / n + 1e-9)),
        "multi-krum": (
            byzfl.MultiKrum(f),
            flower.MultiKrum(num_malicious_nodes=f, num_nodes_to_select=n - f),
        ),
    }
    found = []
    for name, (rule, stock) in peers.items():
        ours = best_time(lambda name=name: hedgerow.aggregate(name, matrix, f=f))
        theirs = min(
            best_time(lambda r=rule, m=m: r(m)) for m in (matrix, torch.from_numpy(matrix))
        )
        robust = strategy_time(hedgerow.RobustStrategy(name, f=f), matrix)
        plain = strategy_time(stock, matrix)
        cells = [f"{1000 * ours:.1f}", f"{1000 * theirs:.1f}", f"**{theirs / ours:.1f}**"]
        cells += [f"{1000 * robust:.1f}", f"{1000 * plain:.1f}", f"**{plain / robust:.1f}**"]
        found.append([name, f"{n} x {d:,}", *cells])
    return found


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.WARNING)
    header = ["Rule", "Updates", "`aggregate`, ms", "ByzFL, ms", "Ratio"]
    header += ["`RobustStrategy`, ms", "Flower, ms", "Ratio"]
    publish("speed", table(header, [row for size in SIZES for row in rows(*size)]))
