"""The link over real TLS on loopback."""

from contextlib import ExitStack, closing
from dataclasses import replace
from queue import SimpleQueue

import grpc
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from support import eventually

from common.config.errors import RunError
from common.config.node import Parent
from common.identity.authority import Authority, read_or_make_key
from common.identity.certificates import Identity, tls_name
from common.link.grid import node_id
from common.link.server import LinkServer
from common.link.uplink import Uplink, open_channel
from common.link.wire import SERVICE, Assembler, pack
from common.metrics.node import NodeMetrics
from common.protocol.arrays import to_record
from edge_server.tier import Tier
from hedgerow.nodes import Member
from hedgerow.plan import Plan
from hedgerow.provision import provision

Code = grpc.StatusCode


class Peer:
    """A child that the test drives frame by frame."""

    def __init__(self, channel):
        self.outbox = SimpleQueue()
        self.stream = channel.stream_stream(f"/{SERVICE}/Join")(
            iter(self.outbox.get, None), timeout=60
        )

    def request(self):
        assembler = Assembler(limit=1 << 30)
        return next(filter(None, map(assembler.feed, self.stream))).head.request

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
        serving = self.kits[name].config.serving.model_copy(update={"bind": bind})
        server = LinkServer(
            credentials or self.kits[name].credentials, serving, 1 << 20, NodeMetrics()
        )
        return self._stack.enter_context(closing(server))

    def peer(self, channel):
        peer = Peer(self._stack.enter_context(channel))
        self._stack.callback(peer.outbox.put, None)
        return peer

    def dial(self, name, server, expecting="edge-0", credentials=None):
        parent = Parent(name=expecting, address=server.address)
        return self.peer(open_channel(credentials or self.kits[name].credentials, parent))

    def issue(self, authority, identity, host=None):
        return Authority.open(self.folder / authority).issue(
            identity, read_or_make_key(self.folder / "none"), host
        )


@pytest.fixture
def network(tmp_path):
    with ExitStack() as stack:
        yield Network(tmp_path, stack)


def to(name):
    return Message(RecordDict(), node_id(name), "train")


def test_a_child_with_its_own_kit_is_heard(network):
    edge = network.serve("edge-0")
    child = network.dial("client-0-1", edge)
    ids = edge.push_messages([to("client-0-1")])
    child.reply(child.request(), alarm=True)
    [reply] = eventually(lambda: edge.pull_messages(ids))
    assert (reply.metadata.src_node_id, reply.content["hedgerow"]["alarm"]) == (
        node_id("client-0-1"),
        True,
    )


def test_plaintext_no_certificate_and_a_foreign_ca_are_refused(network):
    edge = network.serve("edge-0")
    ours = network.kits["client-0-0"].credentials
    foreign = network.issue("foreign", Identity("client-0-0", "client", "edge-0"))
    options = [("grpc.default_authority", tls_name("edge-0")), ("grpc.enable_http_proxy", 0)]
    peers = [
        network.peer(grpc.insecure_channel(edge.address, options)),
        network.peer(
            grpc.secure_channel(edge.address, grpc.ssl_channel_credentials(ours.ca), options)
        ),
        network.dial(None, edge, credentials=replace(foreign, ca=ours.ca)),
    ]
    assert [peer.ending()[0] for peer in peers] == [Code.UNAVAILABLE] * 3
    assert not edge.connected()


@pytest.mark.parametrize(
    ("server", "identity", "expected"),
    [
        ("cloud", Identity("client-0-0", "client", "edge-0"), "has the role client"),
        ("cloud", Identity("edge-0", "client", "cloud"), "has the role client"),
        ("edge-0", Identity("edge-1", "edge", "cloud"), "has the role edge"),
        (
            "edge-0",
            Identity("client-1-0", "client", "edge-1"),
            "the parent of client-1-0 is edge-1",
        ),
        (
            "edge-0",
            Identity("client-0-0", "client", "edge-1"),
            "the parent of client-0-0 is edge-1",
        ),
        ("edge-0", Identity("removed", "client", "edge-0"), "not among the children"),
    ],
)
def test_the_wrong_role_or_parent_is_refused(network, server, identity, expected):
    grid = network.serve(server)
    code, details = network.dial(None, grid, server, network.issue("kits/ca", identity)).ending()
    assert code == Code.PERMISSION_DENIED and expected in details
    assert not grid.connected()


def test_a_child_talks_only_to_its_own_parent(network):
    foreign = network.issue("foreign", Identity("edge-0", "edge", "cloud"), "127.0.0.1")
    impostors = [
        network.kits["edge-1"].credentials,
        network.kits["client-0-1"].credentials,
        replace(foreign, ca=network.kits["edge-0"].credentials.ca),
    ]
    for credentials in impostors:
        impostor = network.serve("edge-0", credentials)
        assert network.dial("client-0-0", impostor).ending()[0] == Code.UNAVAILABLE


def test_no_child_can_answer_or_alarm_for_another(network):
    edge = network.serve("edge-0")
    victim, forger = network.dial("client-0-0", edge), network.dial("client-0-1", edge)
    victims, forgers = edge.push_messages([to("client-0-0"), to("client-0-1")])
    stolen = victim.request()
    forger.reply(stolen, alarm=True)
    forger.reply(forger.request(), alarm=True)
    eventually(lambda: edge.pull_messages([forgers]))
    assert edge.pull_messages([victims]) == []
    victim.reply(stolen, alarm=False)
    assert (
        eventually(lambda: edge.pull_messages([victims]))[0].content["hedgerow"]["alarm"] is False
    )


def test_a_late_or_second_reply_never_counts(network):
    edge = network.serve("edge-0")
    child = network.dial("client-0-0", edge)
    assert edge.wait_for_children(1, 60)
    assert edge.send_and_receive([to("client-0-0")], timeout=1) == []
    late = child.request()
    ids = edge.push_messages([to("client-0-0")])
    current = child.request()
    for request, which in ((late, "late"), (current, "first"), (current, "second")):
        child.reply(request, which=which)
    assert eventually(lambda: edge.pull_messages(ids))[0].content["hedgerow"]["which"] == "first"


def test_a_new_connection_ends_the_old_one_and_gets_its_request(network):
    edge = network.serve("edge-0")
    old = network.dial("client-0-0", edge)
    edge.push_messages([to("client-0-0")])
    request = old.request()
    assert network.dial("client-0-0", edge).request() == request
    assert old.ending()[0] == Code.ALREADY_EXISTS
    assert edge.connected() == ["client-0-0"]


def test_junk_ends_only_its_senders_stream(network):
    edge = network.serve("edge-0")
    honest = network.dial("client-0-0", edge)
    hostile = network.dial("client-0-1", edge)
    assert edge.wait_for_children(2, 60)
    hostile.outbox.put(b"\xff\xff")
    assert hostile.ending()[0] == Code.INVALID_ARGUMENT
    assert edge.connected() == ["client-0-0"] and honest.stream.is_active()


def test_a_refused_child_stops_and_says_why(network):
    parent = Parent(name="edge-0", address=network.serve("edge-0").address)
    uplink = Uplink(network.kits["client-1-0"].credentials, parent, None, 100, NodeMetrics())
    with pytest.raises(RunError, match="the parent of client-1-0 is edge-1"):
        list(uplink.listen())


def test_two_servers_cannot_share_a_port(network):
    with pytest.raises(RunError, match="the port is in use"):
        network.serve("edge-1", bind=network.serve("edge-0").address)


def test_an_edge_below_quorum_lets_the_clouds_request_pass_unanswered(network, caplog):
    kit = network.kits["edge-0"]
    tier, grid = Tier(kit.config, kit.secret, NodeMetrics()), network.serve("edge-0")
    respond = Member.edge(kit.config, tier, grid).responder(None)
    content = RecordDict(
        {"arrays": to_record(tier.network.initial), "config": ConfigRecord({"server-round": 1})}
    )
    assert respond(pack(content, run=5, type="train", ttl_s=0.5)) is None
    assert "below the quorum of 2: 0 of 4 are connected" in caplog.text
