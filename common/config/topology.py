"""Which nodes a federation has, whose child each is, and who attacks."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from common.config.errors import InputError
from common.config.schema import CLOUD, MAX_NODES, AttackBlock, Federation, Role
from common.config.section import suggest
from common.training.randomness import generator

DEFAULT_EDGES = 2
DEFAULT_CLIENTS = 4


@dataclass(frozen=True)
class Topology:
    parents: dict[str, str]
    """The parent of every node but the cloud."""

    @classmethod
    def of(cls, federation: Federation) -> "Topology":
        parents = _numbered_nodes(federation)
        for name, node in federation.nodes.items():
            if name == CLOUD and node.parent:
                raise InputError("nodes.cloud.parent: the cloud has no parent. Remove the key.")
            if node.parent:
                parents[name] = node.parent
            elif name != CLOUD and name not in parents:
                raise InputError(
                    f"nodes.{name}: there is no such node. Give it a parent to add it. "
                    + suggest(name, [CLOUD, *parents])
                )
        topology = cls(parents)
        topology._check()
        return topology

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """The children of each server."""
        children: dict[str, list[str]] = {CLOUD: []}
        for name, parent in self.parents.items():
            children.setdefault(parent, []).append(name)
        return children

    @cached_property
    def edges(self) -> list[str]:
        return [name for name in self.parents if name in self.children]

    @cached_property
    def clients(self) -> list[str]:
        return [name for name in self.parents if name not in self.children]

    @property
    def servers(self) -> list[str]:
        return [CLOUD, *self.edges]

    def role(self, name: str) -> Role:
        return "cloud" if name == CLOUD else "edge" if name in self.children else "client"

    def _check(self) -> None:
        for name, parent in self.parents.items():
            if parent != CLOUD and self.parents.get(parent) != CLOUD:
                raise InputError(
                    f"nodes.{name}.parent: {parent!r} is neither the cloud nor a child of it. "
                    + suggest(parent, [CLOUD, *self.children[CLOUD]])
                )
        if self.edges and (idle := [n for n in self.children[CLOUD] if n not in self.children]):
            raise InputError(
                f"{idle[0]} stands beside edges but has no clients. "
                "Give it clients, or give it an edge as its parent."
            )
        [(name, times)] = Counter(n.lower() for n in [CLOUD, *self.parents]).most_common(1)
        if times > 1:
            raise InputError(f"Two nodes are named {name!r} but for case. Rename one.")

    def coalitions(self, federation: Federation) -> list[list[str]]:
        """The attackers of each [[attack]]. No node runs two."""
        taken: set[str] = set()
        for index, block in enumerate(federation.attack):
            for name in block.nodes or []:
                if name not in self.parents:
                    raise InputError(
                        f"attack.{index}.nodes: {name!r} is no edge or client. "
                        + suggest(name, self.parents)
                    )
                if name in taken:
                    raise InputError(f"attack.{index}.nodes: {name} is named twice. Keep one.")
                taken.add(name)
        coalitions = []
        for index, block in enumerate(federation.attack):
            names = block.nodes or self._draw(block, index, federation.seed, taken)
            taken.update(names)
            coalitions.append(sorted(names))
        return coalitions

    def _draw(self, block: AttackBlock, index: int, seed: int, taken: set[str]) -> list[str]:
        wanted = math.floor(round((block.fraction or 0) * len(self.clients), 9) + 0.5)
        ranks: dict[str, tuple[float, float]] = {}
        for place, server in enumerate(self.edges or [CLOUD]):
            names = self.children[server]
            order = generator(seed, "attackers", server).permutation(len(names))
            for turn, position in enumerate(order):
                depth = (turn + 0.5) / len(names)
                spread = block.placement == "spread"
                ranks[names[position]] = (depth, place) if spread else (place, depth)
        free = sorted(ranks.keys() - taken, key=ranks.__getitem__)
        if wanted > len(free):
            raise InputError(
                f"attack.{index}.fraction asks for {wanted} clients, but other attacks leave "
                f"{len(free)}. Lower the fractions."
            )
        return free[:wanted]


def _numbered_nodes(federation: Federation) -> dict[str, str]:
    count, sizes = federation.edge.count, federation.edge.clients
    if sizes is None and any(node.parent == CLOUD for node in federation.nodes.values()):
        return {}
    sizes = sizes or [DEFAULT_CLIENTS]
    if count is None:
        count = len(sizes) if len(sizes) > 1 else DEFAULT_EDGES
    if len(sizes) == 1:
        sizes = sizes * max(count, 1)
    if count and len(sizes) != count:
        raise InputError(
            f"edge.clients lists {len(sizes)} edges, but edge.count is {count}. Make them agree."
        )
    if count + sum(sizes) > MAX_NODES:
        raise InputError(f"edge.clients: a federation has at most {MAX_NODES} nodes. Use fewer.")
    parents = {f"edge-{edge}": CLOUD for edge in range(count)}
    for edge, size in enumerate(sizes):
        parent = f"edge-{edge}" if count else CLOUD
        parents |= {f"client-{edge}-{client}": parent for client in range(size)}
    return parents
