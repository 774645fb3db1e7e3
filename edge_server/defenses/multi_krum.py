from pydantic import Field

from edge_server.defenses.krum import Krum


class MultiKrum(Krum):
    """The mean of the m updates with the best Krum scores.

    Blanchard et al., NeurIPS 2017.
    """

    m: int | None = Field(None, ge=1, description="Updates to keep; by default n - f")

    def least_senders(self) -> int:
        return max(super().least_senders(), self.m or 0)

    def _chosen(self, senders: int, f: int) -> int:
        return self.m or senders - f
