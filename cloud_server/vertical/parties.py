"""Asking the passive parties. Every batch needs them all."""

import logging
from collections.abc import Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

from common.config.errors import RunError, printable
from common.config.node import Serving
from common.link.grid import ChildGrid, node_id
from common.metrics.node import NodeMetrics
from common.protocol import records
from common.protocol.arrays import Unfit, check_values, read_like, to_record
from common.state.store import State
from common.training.weights import Weights
from common.vertical import terms
from common.vertical.holdings import Ids

log = logging.getLogger("hedgerow.cloud")

_LARGEST_OUTPUT = 1e3


def chunks(ids: Ids) -> list[Ids]:
    return np.split(ids, range(terms.MOST_IDS, len(ids), terms.MOST_IDS))


class Parties:
    def __init__(self, grid: ChildGrid, serving: Serving, metrics: NodeMetrics) -> None:
        self.names = sorted(serving.children)
        self.settings: State = {}
        self.faults: dict[str, Unfit] = {}
        self._grid = grid
        self._deadline_s = serving.deadline_s
        self._metrics = metrics

    def ask(self, kind: str, given: Mapping[str, Weights], like: Weights) -> list[Weights]:
        """In name order. A reply that is not `like` counts as `like`, and is a fault."""
        replies: dict[str, Message] = {}
        while missing := [name for name in self.names if name not in replies]:
            config = ConfigRecord(self.settings)
            requests = []
            for name in missing:
                content = RecordDict(
                    {records.ARRAYS: to_record(given[name]), records.CONFIG: config}
                )
                requests.append(Message(content, node_id(name), kind))
            for reply in self._grid.send_and_receive(
                requests, timeout=self._deadline_s, quorum=len(missing)
            ):
                replies[self._grid.names[reply.metadata.src_node_id]] = reply
            self._metrics.below_quorum.set(len(replies) < len(self.names))
            if silent := [name for name in missing if name not in replies]:
                log.warning("waiting for %s", ", ".join(silent))
        return [self._screened(name, replies[name], like) for name in self.names]

    def _screened(self, name: str, reply: Message, like: Weights) -> Weights:
        if reply.has_error():
            raise RunError(f"{name} failed: {printable(reply.error.reason or '')}")
        try:
            if (record := records.of_kind(ArrayRecord, reply).get(records.ARRAYS)) is None:
                raise Unfit("malformed", "it holds no arrays")
            check_values(answer := read_like(record, like))
        except Unfit as fault:
            self.faults[name] = fault
            self._metrics.rejections.labels(fault.reason).inc()
            return like
        return answer

    def outputs(
        self, kind: str, given: Mapping[str, Weights], rows: int, width: int
    ) -> list[np.ndarray]:
        answers = self.ask(kind, given, {terms.OUTPUTS: np.zeros((rows, width), np.float32)})
        return [answer[terms.OUTPUTS].clip(-_LARGEST_OUTPUT, _LARGEST_OUTPUT) for answer in answers]

    def in_common(self, ids: Ids) -> Ids:
        held = []
        for some in chunks(ids):
            given = {name: {terms.IDS: some} for name in self.names}
            answers = self.ask(terms.HOLDS, given, {terms.HELD: np.zeros(len(some), bool)})
            held.append(np.all([answer[terms.HELD] for answer in answers], axis=0))
        return ids.compress(np.concatenate(held))
