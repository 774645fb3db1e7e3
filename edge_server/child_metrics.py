"""A server exports its children's state, since devices behind NAT cannot be scraped.

The `child` label takes only names from the kit or from certificates that the CA signed.
"""

from collections.abc import Callable, Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from common.protocol.status import NodeStatus
from edge_server.desk import Desk

_OF_A_CHILD: dict[str, tuple[str, Callable[[NodeStatus], float | None]]] = {
    "connected": ("1 while the child is connected.", lambda node: node.connected),
    "last_contact_timestamp_seconds": ("When it was last heard.", lambda node: node.last_contact),
    "certificate_expiry_timestamp_seconds": (
        "When its certificate expires.",
        lambda node: node.certificate_expires,
    ),
    "penalty": ("Its penalty.", lambda node: node.penalty),
    "banned": ("1 while it is banned.", lambda node: node.banned),
    "accepted": (
        "1 if its last update was accepted.",
        lambda node: node.verdict.accepted if node.verdict else None,
    ),
    "alarm": (
        "1 if its last reply raised an alarm.",
        lambda node: node.verdict.alarm if node.verdict else None,
    ),
    "duplicates": (
        "Times that a second process came with its certificate.",
        lambda node: node.duplicates,
    ),
}


class ChildMetrics(Collector):
    def __init__(self, desk: Desk, patience_s: float) -> None:
        """`patience_s` is the longest that one round should take."""
        self._desk = desk
        self._patience_s = patience_s

    def collect(self) -> Iterator[Metric]:
        status = self._desk.status()
        for name, (meaning, read) in _OF_A_CHILD.items():
            family = GaugeMetricFamily(
                f"hedgerow_child_{name}", meaning, labels=["child", "child_role"]
            )
            for node in status.nodes:
                if not node.revoked and (value := read(node)) is not None:
                    family.add_metric([node.name, node.role], float(value))
            yield family
        yield GaugeMetricFamily("hedgerow_round", "The last global round judged.", status.round)
        yield GaugeMetricFamily(
            "hedgerow_last_round_timestamp_seconds",
            "When the last round was judged, or else when the server started.",
            self._desk.tier.standing.time,
        )
        yield GaugeMetricFamily(
            "hedgerow_round_limit_seconds", "The deadline plus any pause.", self._patience_s
        )
