"""Servers and hand-driven children, over real TLS on loopback."""

from contextlib import closing
from queue import SimpleQueue

import grpc
import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from common.config.node import Parent
from common.identity.authority import Authority, new_key
from common.link import channel
from common.link.grid import node_id
from common.link.roster import Roster
from common.link.server import LinkServer
from common.link.wire import PING, Assembler, Limits, pack
from common.metrics.node import NodeMetrics
from hedgerow.ca.provision import provision
from hedgerow.plan import Plan


class Peer:
    """A child that the test drives frame by frame."""

    def __init__(self, opened, process="one", version=channel.VERSION, **options):
        self.outbox = SimpleQueue()
        greeting = [(channel.VERSION_KEY, version), (channel.PROCESS_KEY, process)]
        self.stream = opened.stream_stream(f"/{channel.SERVICE}/Join")(
            iter(self.outbox.get, None), timeout=60, metadata=greeting, **options
        )

    def request(self):
        frames = (frame for frame in self.stream if frame != PING)
        return next(filter(None, map(Assembler(Limits()).feed, frames))).head.request

    def reply(self, request, **values):
        packet = pack(RecordDict({"hedgerow": ConfigRecord(values)}), request=request)
        for frame in (packet.head_frame(), *packet.chunk_frames()):
            self.outbox.put(frame)

    def ending(self):
        with pytest.raises(grpc.RpcError) as caught:
            list(self.stream)
        return caught.value.code(), caught.value.details()


class Network:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.kits = {
            kit.config.name: kit
            for kit in provision(Plan.load(None).nodes.values(), folder / "kits")
        }

    def serve(self, name, credentials=None, bind="127.0.0.1:0"):
        kit = self.kits[name]
        roster = Roster(kit.config, kit.credentials.ca)
        server = LinkServer(
            credentials or kit.credentials, bind, roster, Limits(1 << 20), NodeMetrics()
        )
        return self._stack.enter_context(closing(server))

    def peer(self, opened, **options):
        peer = Peer(self._stack.enter_context(opened), **options)
        self._stack.callback(peer.outbox.put, None)
        return peer

    def dial(self, name, server, expecting="edge-0", credentials=None, **options):
        parent = Parent(name=expecting, address=server.address)
        opened = channel.open_channel(credentials or self.kits[name].credentials, parent)
        return self.peer(opened, **options)

    def issue(self, authority, identity, host=None):
        return Authority.open(self.folder / authority).issue(identity, new_key(), host)


def to(name):
    return Message(RecordDict(), node_id(name), "train")
