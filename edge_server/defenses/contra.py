from collections.abc import Sequence

import numpy as np
from pydantic import Field

from common.config.schema import share_of
from edge_server.defenses.base import Briefing, Decision, Defense, Round
from edge_server.defenses.statistics import gram_of, output_history, sharpened, stacked_blocks
from edge_server.defenses.updates import Floats, Updates, cosines_of, ratio


class Contra(Defense):
    """Weigh down clients that align with their nearest few, and ask them less often.

    Paper: Awan et al., ESORICS 2021.
    Departs: Alignments are recomputed after the pardon, and the weights divided by their sum.
    Weak: Fewer colluders than `k`, and honest clients with alike data.
    """

    needs_senders = True

    k: int = Field(
        2, ge=1, description="Neighbours that make an alignment; fewer than the colluders"
    )
    threshold: float = Field(0.9, description="The alignment above which reputation falls")
    step: float = Field(0.5, gt=0, description="By how much reputation rises or falls")
    sample: float = Field(1.0, gt=0, le=1, description="Share of the clients to ask, by reputation")

    def least_senders(self) -> int:
        return self.k + 1

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        count = max(share_of(self.sample, len(children)), self.least_senders())
        if count >= len(children):
            return super().brief(children, round)
        known = round.state.get("reputation", {})
        odds = 1 + (1 - self.sample) * np.array([known.get(name, 1.0) for name in children])
        chosen = round.rng.choice(len(children), count, replace=False, p=odds / odds.sum())
        return {children[index]: {} for index in sorted(chosen)}

    def _alignment(self, similarity: Floats) -> Floats:
        others = similarity[~np.eye(len(similarity), dtype=bool)].reshape(len(similarity), -1)
        alignment: Floats = np.sort(others)[:, -self.k :].mean(axis=1)
        return alignment

    def defend(self, updates: Updates, round: Round) -> Decision:
        similarity = cosines_of(gram_of(stacked_blocks(output_history(updates, round))))
        alignment = self._alignment(similarity)
        reputation = round.state.get("reputation", {})
        for name, is_aligned in zip(updates.names, alignment > self.threshold, strict=True):
            change = -self.step if is_aligned else self.step
            reputation[name] = max(reputation.get(name, 1.0) + change, 0.0)
        best = max(reputation.values()) or 1.0
        round.state["reputation"] = {name: value / best for name, value in reputation.items()}
        lower = alignment[:, None] < alignment
        pardon = np.where(lower, ratio(alignment[:, None], alignment).clip(0, 1), 1)
        return Decision(
            sharpened(1 - self._alignment(similarity * pardon)), "similarity", alignment
        )
