"""The link over real TLS on loopback."""

import asyncio
import threading
from dataclasses import replace

import grpc
import pytest
from flwr.app import ConfigRecord, RecordDict
from link_support import to
from support import eventually

from common.config.errors import RunError
from common.config.node import Parent
from common.identity.certificates import Identity, tls_name
from common.link import session
from common.link.grid import node_id
from common.link.uplink import Uplink
from common.link.wire import PING, Limits, pack
from common.metrics.node import NodeMetrics
from common.protocol.arrays import to_record
from edge_server.tier import Tier
from hedgerow.node.member import Member

Code = grpc.StatusCode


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
    assert edge.wait_until(lambda: len(edge.connected()) >= 1, 60)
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
    # Held, since gRPC cancels a stream that is garbage-collected.
    new = network.dial("client-0-0", edge)
    assert new.request() == request
    assert old.ending()[0] == Code.ALREADY_EXISTS
    assert edge.connected() == ["client-0-0"]


def test_junk_ends_only_its_senders_stream(network):
    edge = network.serve("edge-0")
    honest = network.dial("client-0-0", edge)
    hostile = network.dial("client-0-1", edge)
    assert edge.wait_until(lambda: len(edge.connected()) >= 2, 60)
    hostile.outbox.put(b"\xff\xff")
    assert hostile.ending()[0] == Code.INVALID_ARGUMENT
    assert edge.connected() == ["client-0-0"] and honest.stream.is_active()


def test_a_refused_child_stops_and_says_why(network):
    parent = Parent(name="edge-0", address=network.serve("edge-0").address)
    uplink = Uplink(network.kits["client-1-0"].credentials, parent, None, Limits(), NodeMetrics())
    with pytest.raises(RunError, match="the parent of client-1-0 is edge-1"):
        uplink.listen(print)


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


def test_a_living_holder_of_a_certificate_keeps_its_place_and_the_second_is_reported(
    network, caplog
):
    edge = network.serve("edge-0")
    first = network.dial("client-0-0", edge)
    assert edge.wait_until(lambda: len(edge.connected()) >= 1, 60)
    for _ in range(3):
        second = network.dial("client-0-0", edge, process="two")
        assert next(first.stream) == PING
        first.outbox.put(PING)
        assert second.ending() == (
            Code.ALREADY_EXISTS,
            "another process is connected as client-0-0",
        )
    assert first.stream.is_active() and edge.reception.duplicates["client-0-0"] == 3
    assert caplog.text.count("two processes hold its certificate") == 1


def test_a_restarted_child_replaces_its_dead_connection(network, monkeypatch):
    monkeypatch.setattr("common.link.reception._PROBE_S", 0.2)
    edge = network.serve("edge-0")
    dead = network.dial("client-0-0", edge)
    edge.push_messages([to("client-0-0")])
    assert dead.request() == network.dial("client-0-0", edge, process="two").request()
    assert not edge.reception.duplicates


def test_a_silent_child_is_waited_for_once_until_it_answers_in_time_again(network):
    edge = network.serve("edge-0")
    quick, silent = network.dial("client-0-0", edge), network.dial("client-0-1", edge)
    assert edge.wait_until(lambda: len(edge.connected()) >= 2, 60)

    def exchange(timeout, quorum=1, answering=(quick,)):
        def answer():
            for peer in answering:
                peer.reply(peer.request())

        threading.Thread(target=answer).start()
        requests = [to("client-0-0"), to("client-0-1")]
        return len(edge.send_and_receive(requests, timeout=timeout, quorum=quorum))

    assert exchange(1) == 1
    silent.reply(silent.request())
    # This would outlast the test's own time limit if anyone waited for the silent one.
    assert exchange(10_000) == 1
    silent.reply(silent.request())
    eventually(lambda: not edge._overdue)
    assert exchange(10_000, answering=(quick, silent)) == 2


@pytest.mark.parametrize("flood", ["replies", "pings"])
def test_a_child_that_talks_unasked_is_dropped_and_then_slowed(network, flood):
    edge = network.serve("edge-0")
    endings = []
    while Code.RESOURCE_EXHAUSTED not in endings and len(endings) < 30:
        peer = network.dial("client-0-0", edge)
        for _ in range(10):
            peer.reply(123) if flood == "replies" else peer.outbox.put(PING)
        endings.append(peer.ending()[0])
    assert endings[:3] == [Code.INVALID_ARGUMENT] * 3 and endings[-1] == Code.RESOURCE_EXHAUSTED
    test_a_child_with_its_own_kit_is_heard(network)


def test_a_compressed_frame_is_never_unpacked(network):
    edge = network.serve("edge-0")
    peer = network.dial("client-0-0", edge, compression=grpc.Compression.Gzip)
    ids = edge.push_messages([to("client-0-0")])
    peer.reply(int(ids[0]), padding="0" * 10_000)
    assert peer.ending()[0] in (Code.UNIMPLEMENTED, Code.INVALID_ARGUMENT)
    assert edge.pull_messages(ids) == []


def test_another_version_of_the_link_is_named(network):
    code, details = network.dial("client-0-0", network.serve("edge-0"), version="7").ending()
    assert code == Code.FAILED_PRECONDITION and "version 7 of the link" in details


def test_few_chunks_go_at_once_and_stalled_ones_give_way(monkeypatch):
    monkeypatch.setattr(session, "_CHUNKS_AT_ONCE", 2)
    started = []

    async def send(pacer, name, size):
        async with pacer.slot_for(size):
            started.append(name)
            await asyncio.Future()

    async def scene():
        pacer, sizes = session.Pacer(), {"a": 1 << 20, "b": 1 << 20, "c": 1 << 20, "ping": 2}
        stalled = [asyncio.create_task(send(pacer, *item)) for item in sizes.items()]
        await asyncio.sleep(0)
        assert started == ["a", "b", "ping"]
        while "c" not in started:
            await asyncio.sleep(0.05)
        assert not any(task.done() for task in stalled)

    asyncio.run(asyncio.wait_for(scene(), 30))
