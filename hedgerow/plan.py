"""A federation file, checked as a whole and divided into the settings of each node."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from client.attacks.catalog import build_attack
from common.config.errors import InputError
from common.config.file import read_federation
from common.config.node import Child, NodeConfig, Parent, RunPlan, Serving, Share
from common.config.schema import (
    CLOUD,
    DEFAULT_DEADLINE_S,
    AttackSpec,
    Federation,
    NodeSettings,
    TaskSettings,
    TierSettings,
    share_of,
    split_address,
)
from common.config.topology import Topology
from common.identity.certificates import is_loopback
from edge_server.chains import build_chain

TEMPLATES = Path(__file__).with_name("templates")
FIRST_LINK_PORT = 7400
FIRST_METRICS_PORT = 19400

_BUILT_IN_TASK_KEYS = {
    "dataset",
    "data_dir",
    "model",
    "partition",
    "alpha",
    "shards",
    "root_size",
    "image_size",
}


@dataclass(frozen=True)
class Plan:
    federation: Federation
    topology: Topology
    coalitions: list[list[str]]
    """The nodes of each [[attack]]."""
    warnings: list[str]

    @classmethod
    def load(cls, file: Path | None, overrides: Iterable[str] = ()) -> "Plan":
        """Without a file, the demo. No data is read yet, so a mistake is reported at once."""
        folder = None if file else Path.cwd()
        federation = read_federation(file or TEMPLATES / "demo.toml", overrides, folder)
        topology = Topology.of(federation)
        plan = cls(federation, topology, topology.coalitions(federation), [])
        problems = [*plan._check_tiers(), *plan._check_nodes(), *plan._check_attacks()]
        if problems:
            raise InputError(*dict.fromkeys(problems))
        return plan

    def describe(self) -> str:
        federation, topology = self.federation, self.topology
        cloud, edge = (
            " + ".join(m.name for m in t.defense) for t in (federation.cloud, federation.edge)
        )
        edges = f"{len(topology.edges)} edges ({edge}), " if topology.edges else ""
        blocks = zip(federation.attack, self.coalitions, strict=True)
        attacks = ", ".join(f"{len(names)} run {block.name}" for block, names in blocks)
        task = Path(federation.task.file or federation.task.dataset).name
        nodes = f"cloud ({cloud}), {edges}{len(topology.clients)} clients"
        return f"{task}: {nodes}; {attacks or 'no attack'}."

    def _tier(self, server: str) -> TierSettings:
        return self.federation.cloud if server == CLOUD else self.federation.edge

    def _node(self, name: str) -> NodeSettings:
        return self.federation.nodes.get(name) or NodeSettings()

    def _check_tiers(self) -> Iterable[str]:
        task, edge, cloud = self.federation.task, self.federation.edge, self.federation.cloud
        for section, servers in (("cloud", [CLOUD]), ("edge", self.topology.edges)):
            tier = cloud if section == "cloud" else edge
            try:
                chain = build_chain(tier.defense, f"{section}.defense")
            except InputError as error:
                yield from error.args
                continue
            if not servers:
                if "defense" in tier.model_fields_set:
                    self.warnings.append(
                        "edge.defense is unused: with no edges, cloud.defense applies."
                    )
                continue
            smallest = min(servers, key=lambda server: len(self.topology.children[server]))
            asked = share_of(tier.sample, len(self.topology.children[smallest]))
            for need in chain.unmet_needs(asked, has_root=bool(task.file) or task.root_size != 0):
                yield f"{section}.defense: at {smallest}, {need}. Supply that, or change the rule."
            self.warnings.extend(f"at {smallest}, {caveat}." for caveat in chain.caveats(asked))
        needed = edge.local_rounds * (edge.deadline_s or 0)
        if self.topology.edges and cloud.deadline_s and cloud.deadline_s <= needed:
            yield (
                f"cloud.deadline_s: an edge may take {needed:g} s for its local rounds, so "
                f"{cloud.deadline_s:g} s is too short. Raise it, or lower edge.deadline_s."
            )

    def _check_nodes(self) -> Iterable[str]:
        task = self.federation.task
        if task.file and not Path(task.file).is_file():
            yield f"task.file: there is no file {task.file}. Correct the path."
        if task.file and (unused := sorted(task.model_fields_set & _BUILT_IN_TASK_KEYS)):
            self.warnings.append(f"task.file is used in place of {', '.join(unused)}.")
        for name, node in self.federation.nodes.items():
            is_client = self.topology.role(name) == "client"
            if is_client and (node.address or node.bind):
                yield f"nodes.{name}: a client only dials out. Remove address and bind."
            if not is_client and node.client_app:
                yield f"nodes.{name}.client_app: {name} is a server. Remove the key."
            if node.address and split_address(node.address)[1] == 0:
                yield f"nodes.{name}.address: children cannot dial port 0. Name a port."

    def _check_attacks(self) -> Iterable[str]:
        for index, block in enumerate(self.federation.attack):
            try:
                build_attack(block.spec(), f"attack.{index}")
            except InputError as error:
                yield from error.args
            if block.fraction and not self.coalitions[index]:
                self.warnings.append(f"attack.{index}.fraction rounds to no client at all.")

    @cached_property
    def attacks(self) -> dict[str, AttackSpec]:
        blocks = zip(self.federation.attack, self.coalitions, strict=True)
        return {name: block.spec() for block, names in blocks for name in names}

    @cached_property
    def nodes(self) -> dict[str, NodeConfig]:
        """The cloud, then the edges, then the clients. This reads a built-in data set."""
        names = [*self.topology.servers, *self.topology.clients]
        return {name: self._config(name, place) for place, name in enumerate(names)}

    def _config(self, name: str, place: int) -> NodeConfig:
        federation, topology = self.federation, self.topology
        role, parent, servers = (
            topology.role(name),
            topology.parents.get(name),
            len(topology.servers),
        )
        index = place - servers if role == "client" else place
        settings = (
            federation.model_dump(exclude={"attack"}, exclude_none=True) if role == "cloud" else {}
        )
        return NodeConfig(
            name=name,
            role=role,
            seed=federation.seed,
            task=self._task(name),
            share=Share(index=index, clients=len(topology.clients), servers=servers),
            metrics=self._node(name).metrics or f"127.0.0.1:{FIRST_METRICS_PORT + place}",
            parent=Parent(name=parent, address=self._addresses[parent]) if parent else None,
            serving=None if role == "client" else self._serving(name),
            plan=None
            if parent
            else RunPlan(rounds=federation.rounds, train=federation.train, config=settings),
            attack=self.attacks.get(name),
        )

    def _task(self, name: str) -> TaskSettings:
        task, node = self.federation.task, self._node(name)
        app = node.client_app or task.client_app if self.topology.role(name) == "client" else None
        changes = {"client_app": app, "device": node.device or task.device}
        return task.model_copy(update=changes if app else changes | {"run_config": {}})

    @cached_property
    def _addresses(self) -> dict[str, str]:
        addresses = {}
        for place, name in enumerate(self.topology.servers):
            node = self._node(name)
            port = split_address(node.bind)[1] if node.bind else FIRST_LINK_PORT + place
            addresses[name] = node.address or f"127.0.0.1:{port}"
        return addresses

    def _serving(self, name: str) -> Serving:
        tier, address, children = self._tier(name), self._addresses[name], self.topology.children
        host, port = split_address(address)
        return Serving(
            address=address,
            bind=self._node(name).bind or (address if is_loopback(host) else f"[::]:{port}"),
            child_role=self.topology.role(children[name][0]),
            children={
                child: Child(max_samples=self._max_samples(child), clients=children.get(child, []))
                for child in children[name]
            },
            defense=tier.defense,
            deadline_s=tier.deadline_s or self._default_deadline(name),
            quorum=tier.quorum,
            sample=tier.sample,
            local_rounds=self.federation.edge.local_rounds,
        )

    def _default_deadline(self, server: str) -> float:
        """The cloud waits for each local round of an edge, and for one more."""
        edge, cloud = self.federation.edge, self.federation.cloud
        spans = edge.local_rounds + 1 if self.topology.edges else 1
        if server == CLOUD:
            return spans * (edge.deadline_s or DEFAULT_DEADLINE_S)
        return cloud.deadline_s / spans if cloud.deadline_s else DEFAULT_DEADLINE_S

    def _max_samples(self, name: str) -> int | None:
        if given := self._node(name).max_samples:
            return given
        if name not in self.topology.children:
            return None if self._task(name).client_app else self._partition_sizes.get(name)
        caps = [self._max_samples(client) for client in self.topology.children[name]]
        return None if None in caps else sum(filter(None, caps))

    @cached_property
    def _partition_sizes(self) -> dict[str, int]:
        federation, clients = self.federation, self.topology.clients
        if federation.task.file:
            return {}
        from common.task.tasks import BuiltInTask

        task = BuiltInTask(
            federation.task, federation.seed, len(clients), len(self.topology.servers)
        )
        return {name: len(rows) for name, rows in zip(clients, task.client_rows, strict=True)}
