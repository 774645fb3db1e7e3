"""One round of a server, whether cloud or edge, under its deadline and quorum."""

import logging
import math
import time
from dataclasses import dataclass

from flwr.app import ConfigRecord, Message

from common.config.errors import InputError
from common.config.node import NodeConfig
from common.config.schema import TrainSettings, share_of
from common.link.grid import ChildGrid
from common.link.wire import body_limit
from common.metrics.node import NodeMetrics
from common.protocol import records
from common.protocol.arrays import to_record
from common.state.store import State
from common.task.tasks import task_of
from common.training.network import Yardstick
from common.training.weights import Weights, byte_size
from edge_server.chains import build_chain
from edge_server.screening import REASONS
from edge_server.strategy import DefendedStrategy, RoundResult, Server

log = logging.getLogger("hedgerow.round")

_VERDICT_BYTES = 2048


class BelowQuorum(Exception):
    pass


@dataclass(frozen=True)
class Step:
    """Which round to run, and how the clients are to train in it."""

    number: int
    global_round: int
    train: TrainSettings
    give_up_at: float = math.inf
    """On the monotonic clock."""


class Tier:
    def __init__(self, config: NodeConfig, secret: bytes, metrics: NodeMetrics) -> None:
        assert config.serving
        self.serving = serving = config.serving
        self.metrics = metrics
        self.task = task = task_of(config)
        self.network = task.network
        self.root_samples = task.data(config, "root")
        self.root = Yardstick(self.network, self.root_samples) if self.root_samples else None
        chain = build_chain(serving.defense, f"{config.role}.defense")
        if unmet := chain.unmet_needs(None, has_root=self.root is not None):
            raise InputError(
                f"{config.name}: {unmet[0]}, and has none. Name one in nodes.{config.name}.data, "
                "return one from data(node, 'root'), raise task.root_size, "
                f"or set {config.role}.defense to a rule such as 'median'."
            )
        buffers = self.network.layout.buffers
        server = Server(
            config.name,
            secret,
            serving.children,
            serving.sample,
            buffers,
            self.root,
            metrics,
            serving.optimizer,
        )
        self.strategy = DefendedStrategy(chain, server)
        self.strategy.ask_timeout = serving.deadline_s
        self._asked = share_of(serving.sample, len(serving.children))
        self._has_gathered = False
        for reason in REASONS:
            metrics.rejections.labels(reason)
        for metric in (metrics.alarms, metrics.bans, metrics.rollbacks):
            metric.inc(0)
        for gauge in (metrics.banned, metrics.connected, metrics.below_quorum):
            gauge.set(0)

    def run_round(
        self, grid: ChildGrid, model: Weights, step: Step, state: State
    ) -> tuple[RoundResult, list[Message]]:
        """Ask until a quorum has replied, then judge. The caller commits `state` afterwards."""
        self.strategy.state = state.setdefault("defense", {})
        arrays = to_record(model)
        config = ConfigRecord(step.train.model_dump(exclude_none=True) | self.task.terms)
        config[records.GLOBAL_ROUND] = step.global_round
        if step.train.compression != "none":
            config[records.EXACT_KEYS] = self.network.layout.buffers
            config[records.NEEDS_DENSE] = self.strategy.chain.needs_dense
        while True:
            if self._gather(grid, step):
                requests = self.strategy.configure_train(step.number, arrays, config, grid)
                if len(self.strategy.sampled) < self._quorum:
                    continue  # A child left just now.
                # A defense may ask fewer than were sampled; the quorum then shrinks with them.
                quorum = min(self._quorum, len(requests))
                with self.metrics.phase("exchange"):
                    replies = grid.send_and_receive(requests, timeout=self._timeout(step))
                if len(replies) >= quorum:
                    break
                self._complain(f"{len(replies)} of {len(requests)} replied")
        self.metrics.below_quorum.set(0)
        result = self.strategy.judge(replies)
        self._account(step, result, state)
        return result, replies

    @property
    def reply_limit(self) -> int:
        """The most bytes in a reply: the model, and from an edge its verdicts too."""
        clients = max(len(child.clients) for child in self.serving.children.values())
        report_bytes = clients * self.serving.local_rounds * _VERDICT_BYTES
        return body_limit(byte_size(self.network.initial)) + report_bytes

    @property
    def _quorum(self) -> int:
        return share_of(self.serving.quorum, self._asked)

    def _timeout(self, step: Step) -> float:
        if (left := step.give_up_at - time.monotonic()) <= 0:
            raise BelowQuorum
        return min(self.serving.deadline_s, left)

    def _gather(self, grid: ChildGrid, step: Step) -> bool:
        with self.metrics.phase("wait"):
            # At start-up everyone gets one deadline to join, so that round 1 is no race.
            if not self._has_gathered:
                patience = min(self._timeout(step), (step.give_up_at - time.monotonic()) / 2)
                log.info("waiting up to %.0f s for all children to join", patience)
                grid.wait_for_children(len(self.serving.children), patience)
                self._has_gathered = True
            if (present := len(grid.connected())) >= self._quorum:
                return True
            self._complain(f"{present} of {len(self.serving.children)} are connected")
            return grid.wait_for_children(self._quorum, self._timeout(step))

    def _complain(self, cause: str) -> None:
        self.metrics.below_quorum.set(1)
        log.warning("below the quorum of %d: %s; waiting", self._quorum, cause)

    def _account(self, step: Step, result: RoundResult, state: State) -> None:
        before, banned = set(state.get("banned", [])), self.strategy.banned
        state["banned"] = sorted(banned)
        self.metrics.bans.inc(len(banned - before))
        self.metrics.banned.set(len(banned))
        for verdict in result.verdicts:
            self.metrics.alarms.inc(verdict.alarm)
            if not verdict.accepted:
                self.metrics.rejections.labels(verdict.reason).inc()
        for line in result.describe():
            log.info("round %d: %s", step.number, line)
        for name in sorted(banned ^ before):
            log.info("banned %s" if name in banned else "%s has returned", name)
