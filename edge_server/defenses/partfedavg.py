from collections.abc import Sequence

import numpy as np
from pydantic import Field

from common.protocol.quota import Quota
from common.training.randomness import derive
from edge_server.defenses.base import Briefing, Decision, Defense, Round
from edge_server.defenses.updates import Updates


class PartFedAvg(Defense):
    """Each child uploads a random part of its update; each coordinate is its suppliers' mean.

    Paper: Gao et al., IEEE TII 2022.
    Departs: The server assigns the parts, which enforces the quota without the paper's encryption.
    Weak: It does not bound an update, and a backdoor sent in many rounds arrives piece by piece.
    """

    ends_chain = True
    needs_weights = True

    share: float = Field(0.1, gt=0, le=1, description="Share of the coordinates that each uploads")

    @property
    def packs_uploads(self) -> bool:
        return True

    def _quota(self, name: str, round: Round) -> Quota:
        if round.state.get("round") != round.number:
            round.state.update(round=round.number, key=round.rng.bytes(16).hex())
        return Quota(derive(round.state["key"], name), self.share)

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        return {name: self._quota(name, round).settings() for name in children}

    def defend(self, updates: Updates, round: Round) -> Decision:
        total, suppliers = np.zeros(updates.width), np.zeros(updates.width, np.int32)
        for index, name in enumerate(updates.names):
            # Masked again here, since a child may have sent its whole update.
            assigned = self._quota(name, round).mask(updates.width)
            chosen = np.flatnonzero(assigned)
            total[chosen] += updates.row(index, chosen)
            suppliers += assigned
        total /= suppliers.clip(min=1, out=suppliers)
        return Decision(np.ones(len(updates)), aggregate=total.astype(np.float32))
