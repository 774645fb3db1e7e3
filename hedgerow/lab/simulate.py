"""A federation without sockets: servers in this process, clients spread over workers."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cloud_server.cloud import Cloud, Record
from common.config.errors import RunError
from common.config.schema import CLOUD
from common.link.uplink import Responder
from common.link.wire import Packet
from common.metrics.node import NodeMetrics
from edge_server.tier import Tier
from hedgerow.ca.provision import reproducible_secret
from hedgerow.lab.local_grid import Baton, LocalGrid, Submit
from hedgerow.lab.processes import Subprocess
from hedgerow.lab.run import lab_run, watching
from hedgerow.lab.truth import GroundTruth
from hedgerow.malicious import corrupt
from hedgerow.node.member import Member
from hedgerow.plan import Plan


def simulate(
    plan: Plan, out: Path | None, on_round: Callable[[Record], None], workers: int | None = None
) -> tuple[Path, dict[str, Any]]:
    """The model is the same for any number of `workers`. With 1, nothing is forked."""
    with lab_run(out) as (run, folder), closing(_Simulation(plan)) as simulation:
        simulation.add_clients(workers or _default_workers(plan))
        for edge in plan.topology.edges:
            simulation.add_edge(edge)
        tier, grid = simulation.server(CLOUD)
        cloud = Cloud(plan.nodes[CLOUD], tier, None, GroundTruth.of(plan))
        cloud.state["run"] = run
        with simulation.baton.held():
            return folder.path, cloud.run(grid, folder, watching(plan, on_round))


def _default_workers(plan: Plan) -> int:
    if any(node.task.device != "cpu" for node in plan.nodes.values()):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // plan.federation.train.threads)


class _Simulation:
    def __init__(self, plan: Plan) -> None:
        self.baton = Baton()
        self._plan = plan
        self._is_closed = False
        self._workers: list[Subprocess] = []
        self._threads: list[ThreadPoolExecutor] = []
        self._nodes = plan.nodes
        self._submit: dict[str, Submit] = {}
        coalitions = [[plan.nodes[name] for name in names] for names in plan.coalitions]
        self._coalitions = {config.name: group for group in coalitions for config in group}

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers:
            worker.stop()
        # Edges first, since they still hand work to the clients' threads.
        for thread in reversed(self._threads):
            thread.shutdown()

    def _thread(self) -> ThreadPoolExecutor:
        self._threads.append(ThreadPoolExecutor(1))
        return self._threads[-1]

    def _on(self, thread: ThreadPoolExecutor, respond: Responder) -> Submit:
        def unless_closed(request: Packet) -> Packet | None:
            if self._is_closed:
                raise RunError("The simulation was stopped.")
            return respond(request)

        return lambda request: thread.submit(unless_closed, request)

    def _responder(self, member: Member) -> Responder:
        if coalition := self._coalitions.get(member.config.name):
            corrupt(member, coalition)
        return member.responder(None)

    def _clients(self, names: Sequence[str]) -> dict[str, Responder]:
        unscraped = NodeMetrics()
        return {
            name: self._responder(Member.client(self._nodes[name], unscraped)) for name in names
        }

    def _in_turn(self, respond: Responder, request: Packet) -> Packet | None:
        with self.baton.held():
            return respond(request)

    def server(self, name: str) -> tuple[Tier, LocalGrid]:
        config = self._nodes[name]
        tier = Tier(config, reproducible_secret(config), NodeMetrics())
        return tier, LocalGrid(tier, self._submit, self.baton)

    def add_edge(self, name: str) -> None:
        # With a thread each, one edge judges its round while the workers train for another.
        respond = self._responder(Member.edge(self._nodes[name], *self.server(name)))
        self._submit[name] = self._on(self._thread(), partial(self._in_turn, respond))

    def add_clients(self, workers: int) -> None:
        clients = self._plan.topology.clients
        if workers == 1:
            thread = self._thread()
            for name, respond in self._clients(clients).items():
                self._submit[name] = self._on(thread, partial(self._in_turn, respond))
            return
        for first in range(min(workers, len(clients))):
            names = clients[first::workers]
            worker, thread = Subprocess("A worker", partial(self._work, names)), self._thread()
            self._workers.append(worker)
            worker.start()
            self._submit |= {name: self._on(thread, partial(_ask, worker, name)) for name in names}
        for worker in self._workers:
            worker.receive()

    def _work(self, names: Sequence[str], pipe: Connection) -> None:
        clients = self._clients(names)
        pipe.send("ready")
        while True:
            name, request = pipe.recv()
            reply = clients[name](Packet.from_bytes(request))
            pipe.send(reply and reply.to_bytes())


def _ask(worker: Subprocess, name: str, request: Packet) -> Packet | None:
    reply = worker.ask((name, request.to_bytes()))
    return Packet.from_bytes(reply) if reply else None
