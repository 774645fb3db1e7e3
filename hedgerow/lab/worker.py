"""A process that answers for some of a simulation's clients."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection

from common.link import link_pb2 as pb
from common.link.uplink import Responder
from common.link.wire import Packet
from hedgerow.lab.processes import Subprocess


class Worker:
    """Requests are written ahead of their turn, so that it never waits for the next."""

    def __init__(self, clients: Callable[[], Mapping[str, Responder]]) -> None:
        self.process = Subprocess("A worker", partial(_serve, clients))
        self._writer, self._reader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._last_blobs: list[bytes] = []

    def submit(self, name: str, request: Packet) -> "Future[Packet | None]":
        """Only with the baton, which keeps requests and replies in the same order."""
        # A broadcast's model crosses the pipe once.
        is_known, self._last_blobs = request.blobs == self._last_blobs, request.blobs
        question = (name, request.head.SerializeToString(), None if is_known else request.blobs)
        # If the process has gone, reading says how.
        self._writer.submit(self.process.pipe.send, question)
        return self._reader.submit(self._read)

    def _read(self) -> Packet | None:
        answer = self.process.receive()
        return Packet(pb.Head.FromString(answer[0]), answer[1]) if answer else None

    def close(self) -> None:
        self._writer.shutdown()
        self._reader.shutdown()


def _serve(make_clients: Callable[[], Mapping[str, Responder]], pipe: Connection) -> None:
    clients, blobs = make_clients(), list[bytes]()
    pipe.send("ready")
    while True:
        name, head, new_blobs = pipe.recv()
        blobs = blobs if new_blobs is None else new_blobs
        reply = clients[name](Packet(pb.Head.FromString(head), blobs))
        pipe.send(reply and (reply.head.SerializeToString(), reply.blobs))
