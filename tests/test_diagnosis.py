"""Each way for a dial to fail has its own explanation."""

import socket
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from support import free_ports

from common.config.errors import RunError
from common.config.node import Parent
from common.identity.certificates import Identity
from common.protocol.status import Question
from hedgerow.node.calls import ask

CLIENT, EDGE = Identity("client-0-0", "client", "edge-0"), Identity("edge-0", "edge", "cloud")
EXPIRED = {"NODE_LIFE": timedelta(hours=-1)}
EARLY = {"_BACKDATING": timedelta(days=-2)}


def failure(network, address, credentials=None):
    own = credentials or network.kits["client-0-0"].credentials
    with pytest.raises(RunError) as caught:
        ask(own, [Parent(name="edge-0", address=address)], Question(action="status"))
    return str(caught.value)


@pytest.mark.parametrize(
    ("identity", "dates", "expected"),
    [
        (CLIENT, EXPIRED, "this node's certificate expired on"),
        (CLIENT, EARLY, "The clock is behind"),
        (EDGE, EXPIRED, "the certificate of edge-0 expired on"),
        (EDGE, EARLY, "The clock is behind"),
    ],
)
def test_dates(network, monkeypatch, identity, dates, expected):
    for name, value in dates.items():
        monkeypatch.setattr(f"common.identity.authority.{name}", value)
    odd = network.issue("kits/ca", identity, "127.0.0.1")
    server = network.serve("edge-0", odd if identity is EDGE else None)
    assert expected in failure(network, server.address, odd if identity is CLIENT else None)


def test_another_server_or_another_federation(network):
    assert "is edge-1, not edge-0" in failure(network, network.serve("edge-1").address)
    foreign = network.serve("edge-0", network.issue("foreign", EDGE, "127.0.0.1"))
    assert "foreign CA" in failure(network, foreign.address)


def test_a_server_that_rejects_our_certificate(network):
    ours = network.kits["client-0-0"].credentials
    stranger = replace(network.issue("foreign", CLIENT), ca=ours.ca)
    assert "check its clock" in failure(network, network.serve("edge-0").address, stranger)


def test_a_closed_port_and_an_unknown_host(network, monkeypatch):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    assert f"nothing listens on {address}" in failure(network, address)

    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "is not known here" in failure(network, address)


def test_something_that_is_not_tls(network):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer_twice():
            for _ in range(2):
                with server.accept()[0] as connection:
                    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer_twice, daemon=True).start()
        assert "does not speak" in failure(network, f"127.0.0.1:{server.getsockname()[1]}")
