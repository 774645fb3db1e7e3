from pydantic import Field

from edge_server.defenses.krum import Krum


class MultiKrum(Krum):
    """The mean of the m updates with the best Krum scores.

    Paper: Blanchard et al., NeurIPS 2017.
    Weak: Colluders who send near-equal updates; it drops honest clients with unusual data.
    """

    m: int | None = Field(None, ge=1, description="Updates to keep; by default n - f")

    def least_senders(self) -> int:
        return max(super().least_senders(), self.m or 0)

    def _chosen(self, senders: int, f: int) -> int:
        return self.m or senders - f
