"""The aggregation rules beside Flower's and ByzFL's, on the same updates in one run."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import count

# It comes first, since it turns Flower's telemetry off.
import hedgerow

# isort: split
import byzfl
import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from stopwatch import best_of, best_time, judged, ms, seconds, show

from common.link.grid import ChildGrid
from common.metrics.node import NodeMetrics

SIZES = [(21, 30_000), (20, 1_000_000), (100, 1_000_000), (20, 11_000_000)]
LAYERS = 10
TARGETS = {"trimmed-mean": 3}
# ByzFL's NNM gathers every update's neighbours at once.
_MOST_GATHERED_BYTES = 8 << 30


class Roster(ChildGrid):
    def connected(self) -> list[str]:
        return list(self.names.values())

    def _send(self, requests: list) -> None:
        raise NotImplementedError("The benchmark makes the replies itself.")


def strategy_time(
    strategy: flower.Strategy, layers: list[list[np.ndarray]], repeat: Callable = best_of
) -> float:
    """From a round's replies to its new model. Ours screens them too."""
    roster, numbers = Roster(map(str, range(len(layers))), NodeMetrics()), count(1)
    sent = ArrayRecord([np.zeros_like(layer) for layer in layers[0]])

    def one_round() -> float:
        requests = strategy.configure_train(number := next(numbers), sent, ConfigRecord(), roster)
        replies = [
            Message(
                RecordDict({"a": ArrayRecord(own), "m": MetricRecord({"num-examples": 1})}),
                reply_to=request,
            )
            for request, own in zip(requests, layers, strict=True)
        ]
        models = []
        duration = seconds(lambda: models.append(strategy.aggregate_train(number, replies)[0]))
        assert models[0] is not None
        return duration

    return repeat(one_round)


def byzfl_time(rule: Callable, matrix: np.ndarray) -> float:
    """On NumPy or on torch, whichever is faster."""
    return min(best_time(partial(rule, given)) for given in (torch.from_numpy(matrix), matrix))


def peers(n: int, f: int) -> dict[str, tuple[Callable | None, flower.Strategy | None]]:
    kept, nnm = {"num_malicious_nodes": f, "num_nodes_to_select": n - f}, byzfl.NNM(f)
    return {
        "median": (byzfl.Median(), flower.FedMedian()),
        "trimmed-mean": (byzfl.TrMean(f), flower.FedTrimmedAvg(beta=f / n + 1e-9)),
        "krum": (byzfl.Krum(f), flower.Krum(num_malicious_nodes=f)),
        "multi-krum": (byzfl.MultiKrum(f), flower.MultiKrum(**kept)),
        "bulyan": (None, flower.Bulyan(num_malicious_nodes=f)),
        "geometric-median": (byzfl.GeometricMedian(), None),
        "nnm + trimmed-mean": (lambda rows: byzfl.TrMean(f)(nnm(rows)), None),
    }


def rule_rows(matrix: np.ndarray) -> list[list[str]]:
    (n, d), rows = matrix.shape, []
    f, layers = n // 5, [np.split(row, LAYERS) for row in matrix]
    for name, (rule, stock) in peers(n, f).items():
        chain = name.split(" + ")
        ours = best_time(partial(hedgerow.aggregate, chain, matrix, f=f))
        parts = 10 if "nnm" in chain and matrix.nbytes * (n - f) > _MOST_GATHERED_BYTES else 1
        bare = rule and parts * byzfl_time(rule, np.ascontiguousarray(matrix[:, : d // parts]))
        plain = stock and strategy_time(stock, layers)
        robust = stock and strategy_time(hedgerow.RobustStrategy(chain, f=f), layers)
        ratio = min(filter(None, [bare, plain])) / ours
        target = TARGETS.get(name, 4) if d >= 1_000_000 else 2
        cells = [ms(ours), ms(bare) + "*" * (parts > 1), ms(plain), judged(ratio, ratio >= target)]
        cells += [ms(robust), judged(plain / robust, plain >= 2 * robust) if stock else ""]
        rows.append([f"`{name}`", f"{n} x {d:,}", *cells])
    return rows


def mean_row(matrix: np.ndarray) -> list[str]:
    shares, tensor = np.full(len(matrix), 1 / len(matrix), np.float32), torch.from_numpy(matrix)
    one_pass = min(best_time(lambda: shares @ matrix), best_time(lambda: tensor.sum(dim=0)))
    ours = best_time(partial(hedgerow.aggregate, "fedavg", matrix))
    layers = [np.split(row, LAYERS) for row in matrix]
    robust, plain = (
        strategy_time(each, layers) for each in (hedgerow.RobustStrategy("fedavg"), flower.FedAvg())
    )
    cells = [ms(ours), ms(one_pass), judged(ours / one_pass, ours <= 1.3 * one_pass)]
    cells += [ms(robust), ms(plain), judged(plain / robust, plain >= 2 * robust)]
    return ["{} x {:,}".format(*matrix.shape), *cells]


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.WARNING)
    rules, means = [], []
    for n, d in SIZES:
        matrix = np.random.default_rng(n).standard_normal((n, d), np.float32)
        rules += rule_rows(matrix)
        means.append(mean_row(matrix))
    header = ["Rule", "Updates", "`aggregate`", "ByzFL", "Flower", "Ratio"]
    show(
        "rules", [*header, "`RobustStrategy`", "Ratio to Flower"], sorted(rules, key=lambda r: r[0])
    )
    header = ["Updates", "`aggregate`", "One pass", "Times one pass", "`RobustStrategy`", "Flower"]
    show("mean", [*header, "Ratio"], means)


if __name__ == "__main__":
    main()
