"""Putting a node together from its settings, and running it over the link."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from flwr.app import Context, RecordDict, UserConfig
from threadpoolctl import threadpool_limits

from client.device import Device
from client.stock_app import load_stock_app
from common.config.node import NodeConfig
from common.identity.kit import Kit
from common.link.grid import ChildGrid, node_id
from common.link.server import LinkServer
from common.link.uplink import Uplink, serve
from common.link.wire import MAX_BODY_BYTES, body_limit
from common.metrics.node import NodeMetrics
from common.protocol.packing import packing
from common.protocol.participant import Participant
from common.protocol.responder import App, Responder
from common.state.store import Store
from common.training.samples import Samples
from common.training.weights import byte_size

if TYPE_CHECKING:
    from cloud_server.cloud import Record
    from cloud_server.evaluation import Truth
    from edge_server.tier import Tier

log = logging.getLogger("hedgerow.node")

OnReady = Callable[[str | None, str], None]
"""Told the link address (of a server) and the metrics address, as they were bound."""


def fix_threads() -> None:
    """The number of threads changes how sums round, and so the bits of the model."""
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")


@dataclass
class Member:
    """A client or an edge, as its parent sees it."""

    config: NodeConfig
    metrics: NodeMetrics
    app: App
    participant: Participant | None = None
    samples: Samples | None = None

    @classmethod
    def client(cls, config: NodeConfig, metrics: NodeMetrics) -> "Member":
        if config.task.client_app:
            return cls(
                config, metrics, load_stock_app(config.task.client_app, (config.seed, config.name))
            )
        device = Device(config, metrics)
        return cls(config, metrics, device.app(), device, device.samples)

    @classmethod
    def edge(cls, config: NodeConfig, tier: "Tier", grid: ChildGrid) -> "Member":
        from edge_server.edge import Edge

        edge = Edge(tier, grid)
        return cls(config, tier.metrics, edge.app(), edge, tier.root_samples)

    def responder(self, store: Store | None) -> Responder:
        config, share = self.config, self.config.share
        node_config: UserConfig = {
            "name": config.name,
            "partition-id": share.index,
            "num-partitions": share.clients,
        }
        context = Context(
            0, node_id(config.name), node_config, RecordDict(), dict(config.task.run_config)
        )
        memory, journal = (
            (self.participant.memory, self.participant.journal) if self.participant else ({}, [])
        )
        return Responder(packing(self.app, memory), context, self.metrics, store, memory, journal)


@contextmanager
def _listening(kit: Kit, tier: "Tier") -> Iterator[LinkServer]:
    with closing(
        LinkServer(kit.credentials, tier.serving, tier.reply_limit, tier.metrics)
    ) as server:
        yield server
        server.finish()


def _announce(kit: Kit, server: LinkServer | None, metrics: str, on_ready: OnReady | None) -> None:
    config = kit.config
    parts = [f"link {server.address}"] if server else []
    parts += [f"parent {config.parent.name} at {config.parent.address}"] if config.parent else []
    log.info("%s ready: %s", config.name, ", ".join([*parts, f"metrics http://{metrics}/metrics"]))
    if on_ready:
        on_ready(server.address if server else None, metrics)


def run_cloud(
    kit: Kit,
    state: Path,
    out: Path | None,
    on_round: "Callable[[Record], None]",
    on_ready: OnReady | None = None,
    lab: "tuple[int, Truth] | None" = None,
) -> tuple[Path, dict[str, Any]]:
    """`lab` is the id of a run whose folder is already claimed, and that run's ground truth."""
    from cloud_server.cloud import Cloud
    from cloud_server.run_folder import RunFolder
    from edge_server.tier import Tier

    fix_threads()
    tier = Tier(kit.config, kit.secret, NodeMetrics())
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(state, kit.owner)))
        cloud = Cloud(kit.config, tier, store, lab[1] if lab else None)
        if lab:
            cloud.state["run"] = lab[0]
        elif cloud.state["round"] >= cloud.rounds:
            log.warning("the run in %s is finished; for a new one, name another --state", state)
        metrics = stack.enter_context(
            tier.metrics.served(kit.config.metrics, kit.credentials.expires)
        )
        server = stack.enter_context(_listening(kit, tier))
        earlier = cloud.state.get("folder")
        folder = RunFolder.claim(out or (Path(earlier) if earlier else None), cloud.state["run"])
        _announce(kit, server, metrics, on_ready)
        return folder.path, cloud.run(server, folder, on_round)


def run_members(
    kits: Sequence[Kit],
    states: Sequence[Path],
    on_ready: OnReady | None = None,
    corrupt: Callable[[Sequence[Member]], None] | None = None,
) -> None:
    """Run an edge, or clients, until their run is over."""
    fix_threads()
    with ExitStack() as stack:
        members = []
        servers: list[LinkServer | None] = []
        stores = [
            stack.enter_context(closing(Store(s, k.owner)))
            for k, s in zip(kits, states, strict=True)
        ]
        for kit in kits:
            if kit.config.role == "edge":
                from edge_server.tier import Tier

                tier = Tier(kit.config, kit.secret, NodeMetrics())
                servers.append(server := stack.enter_context(_listening(kit, tier)))
                members.append(Member.edge(kit.config, tier, server))
            else:
                servers.append(None)
                members.append(Member.client(kit.config, NodeMetrics()))
        if corrupt:
            corrupt(members)
        uplinks = []
        for kit, member, store, link in zip(kits, members, stores, servers, strict=True):
            assert kit.config.parent
            network = member.participant.network if member.participant else None
            limit = body_limit(byte_size(network.initial)) if network else MAX_BODY_BYTES
            respond = member.responder(store)
            uplinks.append(
                Uplink(kit.credentials, kit.config.parent, respond, limit, member.metrics)
            )
            served = member.metrics.served(kit.config.metrics, kit.credentials.expires)
            _announce(kit, link, stack.enter_context(served), on_ready)
        serve(uplinks)
        log.info("the run is over")
