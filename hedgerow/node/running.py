"""Running clients, or an edge, over the link until their run is over."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from common.identity.kit import Kit
from common.link.uplink import Uplink, serve
from common.link.wire import Packet
from common.metrics.node import NodeMetrics
from common.state.store import Store
from hedgerow.node.member import Member, fix_threads

if TYPE_CHECKING:
    from edge_server.tier import Tier
    from hedgerow.servers import Station

log = logging.getLogger("hedgerow.node")

_DAY_S = 86_400

OnReady = Callable[[str | None, str], None]
"""Told the link address (of a server) and the metrics address, as they were bound."""


def announce(
    stack: ExitStack, kit: Kit, metrics: NodeMetrics, link: str | None, on_ready: OnReady | None
) -> None:
    """Serve the metrics, and say that the node is ready."""
    config = kit.config
    served = metrics.served(config.metrics, lambda: kit.credentials.renewed().expires)
    address = stack.enter_context(served)
    parts = [f"link {link}"] if link else []
    parts += [f"parent {config.parent.name} at {config.parent.address}"] if config.parent else []
    log.info("%s ready: %s", config.name, ", ".join([*parts, f"metrics http://{address}/metrics"]))
    if on_ready:
        on_ready(link, address)


def linger(seconds: float) -> None:
    leave_at = time.monotonic() + seconds
    while (left := leave_at - time.monotonic()) > 0:
        time.sleep(min(left, _DAY_S))


@dataclass(frozen=True)
class _Node:
    kit: Kit
    store: Store
    member: Member
    station: "Station | None" = None

    @classmethod
    def open(cls, stack: ExitStack, kit: Kit, state: Path) -> "_Node":
        if kit.config.role == "client":
            store = stack.enter_context(closing(Store(state, kit.owner)))
            return cls(kit, store, Member.client(kit.config, NodeMetrics()))
        from hedgerow.servers import Station

        station = Station(stack, kit, state)
        return cls(kit, station.store, station.as_edge(), station)

    def uplink(self) -> Uplink:
        kit, member = self.kit, self.member
        assert kit.config.parent
        respond = member.responder(self.store)
        respond.keep_final = partial(member.keep_final, kit.credentials.ca, self.store)
        if self.station and member.participant:
            self.station.tier.stand_on(member.participant.memory)
        parent, limits = kit.config.parent, member.limits
        return Uplink(kit.credentials, parent, respond, limits, member.metrics, respond.ending)


def run_members(
    kits: Sequence[Kit],
    states: Sequence[Path],
    on_ready: OnReady | None = None,
    corrupt: Callable[[Sequence[Member]], None] | None = None,
    linger_s: float = 0,
    on_tier: Callable[["Tier"], None] = lambda _: None,
) -> None:
    fix_threads()
    with ExitStack() as stack:
        nodes = [_Node.open(stack, kit, state) for kit, state in zip(kits, states, strict=True)]
        if corrupt:
            corrupt([node.member for node in nodes])
        uplinks = [node.uplink() for node in nodes]
        for node in nodes:
            if node.station:
                on_tier(node.station.tier)
            link = node.station.server.address if node.station else None
            announce(stack, node.kit, node.member.metrics, link, on_ready)

        def on_ending(ending: Packet | None) -> None:
            log.info("the run is over" if ending else "the run goes on")
            for node in nodes:
                node.member.metrics.finished.set(ending is not None)
                if node.station:
                    node.station.server.announce_end(ending)

        serve(uplinks, on_ending, linger_s)
        for node in nodes:
            if node.station:
                node.station.see_children_off()
