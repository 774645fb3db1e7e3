from common.link.grid import ChildGrid
from common.metrics.node import NodeMetrics
from hedgerow.node.member import Member


class FlatGrid(ChildGrid):
    """Every client straight under one server, with no Hedgerow round in between."""

    def __init__(self, configs):
        super().__init__([config.name for config in configs], NodeMetrics())
        self._clients = {c.name: Member.client(c, NodeMetrics()).responder(None) for c in configs}

    def connected(self):
        return self._clients

    def _send(self, requests):
        for request in requests:
            self._receive(request.child, self._clients[request.child](request.packet))
