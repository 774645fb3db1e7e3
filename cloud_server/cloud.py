"""The cloud: it runs the global rounds, scores each model, and publishes the last."""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cloud_server.durability import with_durability
from cloud_server.evaluation import Truth, score_model, tally_rounds
from cloud_server.relay import read_report
from cloud_server.run_folder import RunFolder
from common.config.errors import InputError
from common.config.node import Child, NodeConfig
from common.link.grid import ChildGrid
from common.state.store import State, Store
from common.task.tasks import task_of
from common.training.network import torch_threads
from common.training.weights import Weights
from edge_server.tier import Step, Tier

log = logging.getLogger("hedgerow.cloud")

Record = dict[str, Any]
"""One line of rounds.jsonl."""


def new_run_id() -> int:
    return secrets.randbits(62) + 2


class Cloud:
    def __init__(
        self, config: NodeConfig, tier: Tier, store: Store | None, truth: Truth | None = None
    ) -> None:
        assert config.plan
        self._plan = config.plan
        self._tier = tier
        self._store = store
        self._truth = truth
        self._task = task_of(config)
        self._test = self._task.data(config, "test")
        self.state: State = (store and store.load()) or {
            "run": new_run_id(),
            "round": 0,
            "model": tier.network.initial,
            "task": self._task.signature,
        }
        if self.state["task"] != self._task.signature:
            raise InputError(
                "The stored run trains another model, or has other classes or columns. "
                "Restore the task, or name another --state folder."
            )
        self.rounds = tier.strategy.last_round = self._plan.rounds
        tier.stand_on(self.state)

    def claim_folder(self, out: Path | None) -> RunFolder:
        # The run's id is stored first, or after a crash the folder would be another run's.
        self._commit()
        earlier = self.state.get("folder")
        folder = RunFolder.claim(out or (Path(earlier) if earlier else None), self.state["run"])
        self.state["folder"] = str(folder.path.absolute())
        self._commit()
        return folder

    def _commit(self, *records: Record) -> None:
        if self._store:
            with self._tier.metrics.phase("commit"):
                self._store.commit(self.state, self.state["run"], records)

    def run(
        self, grid: ChildGrid, folder: RunFolder, on_round: Callable[[Record], None]
    ) -> dict[str, Any]:
        """Run or resume, and return the summary."""
        run, done = self.state["run"], self.state["round"]
        if done:
            log.info("resuming after round %d of %d", done, self._plan.rounds)
        folder.restart_rounds(done, self._store.rounds(run) if self._store else ())
        grid.join_run(run)
        due = time.monotonic()
        scores = None
        for number in range(self.state["round"] + 1, self._plan.rounds + 1):
            grid.pause(due - time.monotonic())
            due = time.monotonic() + self._plan.interval_s
            record, scores = self._run_round(grid, number)
            self._commit(record)
            self._tier.metrics.rounds.inc()
            folder.append_round(record)
            on_round(record)
        summary = self._summary(folder, scores or self._score(self.state["model"]))
        return folder.publish(self._tier.network.whole(self.state["model"]), summary)

    def _score(self, model: Weights) -> dict[str, Any]:
        with self._tier.metrics.phase("evaluate"), torch_threads(self._plan.train.threads):
            scores = score_model(
                self._tier.network,
                model,
                self._test,
                self._task.schema,
                self._truth,
                self.state["round"],
            )
        if scores["accuracy"] is not None:
            self._tier.metrics.accuracy.set(scores["accuracy"])
        if scores["regression"]:
            self._tier.metrics.r2.set(scores["regression"]["r2"])
        return scores

    def _run_round(self, grid: ChildGrid, number: int) -> tuple[Record, dict[str, Any]]:
        started, received = time.monotonic(), grid.bytes_received
        step = Step(number, number, self._plan.train.in_round(number, self._plan.rounds))
        result, replies = self._tier.run_round(grid, self.state["model"], step, self.state)
        self.state |= {"round": number, "model": result.model or self.state["model"]}
        by_edge = {grid.names[reply.metadata.src_node_id]: reply for reply in replies}
        children = self._tier.roster.children
        reports = {
            edge: read_report(edge, children.get(edge) or Child(), by_edge[edge])
            for edge in sorted(by_edge)
        }
        own_bytes = grid.bytes_received - received
        relayed_bytes = sum(report.uplink_bytes for report in reports.values())
        has_edges = self._tier.serving.child_role == "edge"
        scores = self._score(self.state["model"])
        verdicts = [v for report in reports.values() for v in report.verdicts] + result.verdicts
        notes = [f"{edge}: {note}" for edge, report in reports.items() for note in report.notes]
        record = {
            "round": number,
            "accuracy": scores["accuracy"],
            "attack_success": scores["attack_success"],
            **{key: scores[key] for key in ("attacks", "regression") if scores[key]},
            "seconds": round(time.monotonic() - started, 3),
            "uplink_bytes": {
                "client_to_edge": relayed_bytes if has_edges else own_bytes,
                "edge_to_cloud": own_bytes if has_edges else 0,
            },
            "notes": notes + [f"cloud: {note}" for note in result.notes],
            "verdicts": [verdict.model_dump() for verdict in verdicts],
        }
        return record, scores

    def _summary(self, folder: RunFolder, scores: dict[str, Any]) -> dict[str, Any]:
        return {
            "rounds": self.state["round"],
            **scores,
            "attacks": with_durability(scores["attacks"], folder.rounds()),
            **tally_rounds(folder.rounds(), self._truth),
            "data_schema": self._task.schema.model_dump(exclude_none=True),
            "config": {**self._plan.config, **(self._truth.config if self._truth else {})},
        }
