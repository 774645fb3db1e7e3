"""The part of a Flower Grid that does not depend on what carries its messages."""

import secrets
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.link.flower_private import Run, allow_messages, set_message_id
from common.link.wire import Packet, pack, unpack
from common.metrics.node import NodeMetrics
from common.training.randomness import derive

OnReply = Callable[[Message], None]


def node_id(name: str) -> int:
    """Flower's number for a node, the same in every process and after every restart."""
    return int.from_bytes(derive("node", name)[:8]) >> 1


@dataclass
class Request:
    child: str
    message: Message
    packet: Packet
    expires: float
    on_reply: OnReply | None
    reply: Packet | None = None
    answer: Message | None = None

    def read(self) -> Message:
        """From here on the message alone holds the reply's arrays."""
        if self.answer is None:
            assert self.reply
            self.answer = Message(unpack(self.reply), reply_to=self.message)
            self.reply = Packet(self.reply.head, [])
        return self.answer


class ChildGrid(Grid):
    """A server's children. A reply counts only from the child that its request went to."""

    def __init__(self, children: Iterable[str], metrics: NodeMetrics) -> None:
        allow_messages()
        self.names = {node_id(name): name for name in children}
        self.bytes_received = 0
        self._metrics = metrics
        self._run = Run.create_empty(1)
        self._requests: dict[int, Request] = {}
        self._changed = threading.Condition()
        self._overdue: dict[str, dict[int, float]] = {}
        """Children that let a deadline pass, each with the expiry of the requests since."""

    @abstractmethod
    def connected(self) -> Collection[str]: ...

    @abstractmethod
    def _send(self, requests: list[Request]) -> None:
        """Start the delivery. The answers come back through `_receive`."""

    def pause(self, seconds: float) -> None:
        if seconds > 0:
            time.sleep(seconds)

    def _open_request(self, child: str, number: int) -> Request | None:
        request = self._requests.get(number)
        return request if request and request.child == child and request.reply is None else None

    def _receive(self, child: str, packet: Packet) -> None:
        with self._changed:
            if self._overdue.get(child, {}).get(packet.head.request, 0) > time.monotonic():
                del self._overdue[child]
            if request := self._open_request(child, packet.head.request):
                self._overdue.pop(child, None)
                request.reply = packet
                self.bytes_received += packet.size
                self._metrics.link_bytes.labels("children", "received").inc(packet.size)
                self._changed.notify_all()
                if request.on_reply:
                    request.on_reply(request.read())

    def wait_until(self, is_met: Callable[[], bool], timeout: float) -> bool:
        """It is checked whenever a child connects, leaves, or is enrolled or revoked."""
        with self._changed:
            return self._changed.wait_for(is_met, timeout)

    def _wait_for_replies(
        self, requests: list[Request], timeout: float | None, quorum: int
    ) -> None:
        unanswered = list(requests)

        def is_complete() -> bool:
            # Or each of a thousand replies would cost a look at all that came before it.
            while unanswered and unanswered[-1].reply:
                unanswered.pop()
            if not all(r.reply or r.child in self._overdue for r in reversed(unanswered)):
                return False
            return sum(request.reply is not None for request in requests) >= quorum

        with self._changed:
            self._changed.wait_for(is_complete, timeout)
            now = time.monotonic()
            for request in requests:
                if request.reply is None:
                    since = self._overdue.get(request.child, {})
                    since[request.packet.head.request] = request.expires
                    self._overdue[request.child] = {n: end for n, end in since.items() if end > now}

    def set_run(self, run: Run) -> None:
        self._run = run

    def join_run(self, run_id: int) -> None:
        self.set_run(Run.create_empty(run_id))

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        with self._changed:
            return [node_id(name) for name in sorted(self.connected())]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [request.message.metadata.message_id for request in self._push(messages, None)]

    def _push(
        self, messages: Iterable[Message], timeout: float | None, on_reply: OnReply | None = None
    ) -> list[Request]:
        requests = []
        for message in messages:
            # Never reused, so a late reply cannot answer a later round, even across a restart.
            number = secrets.randbits(63) + 1
            set_message_id(message, str(number))
            meta = message.metadata
            ttl_s = meta.ttl if timeout is None else timeout
            packet = pack(
                message.content,
                request=number,
                run=self._run.run_id,
                type=meta.message_type,
                group=meta.group_id,
                ttl_s=ttl_s,
            )
            self._metrics.link_bytes.labels("children", "sent").inc(packet.size)
            child = self.names[meta.dst_node_id]
            requests.append(Request(child, message, packet, time.monotonic() + ttl_s, on_reply))
        with self._changed:
            self._requests |= {request.packet.head.request: request for request in requests}
        self._send(requests)
        return requests

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._changed:
            known = [self._requests.get(int(message_id)) for message_id in message_ids]
            return self._withdraw([request for request in known if request and request.reply])

    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        quorum: int = 0,
        on_reply: OnReply | None = None,
    ) -> list[Message]:
        """Once `quorum` have replied, nobody waits for a child that let its last deadline pass.

        Such a child is waited for again as soon as it answers any request in time.
        `on_reply` is called with each reply as it comes, one at a time, on the link's thread.
        """
        requests = self._push(messages, timeout, on_reply)
        self._wait_for_replies(requests, timeout, quorum)
        return self._withdraw(requests)

    def _withdraw(self, requests: list[Request]) -> list[Message]:
        with self._changed:
            for request in requests:
                del self._requests[request.packet.head.request]
        return [request.read() for request in requests if request.reply]
