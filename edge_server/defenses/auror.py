import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.statistics import output_history, stacked_blocks, two_means
from edge_server.defenses.updates import Updates, ratio


class Auror(Defense):
    """Find coordinates on which clients split in two, and drop those who mostly side with the few.

    Paper: Shen et al., ACSAC 2016.
    Departs: It looks at the output layer, judges from the first round on, and does not retrain.
    Weak: Skewed data, on which honest clients split too; a hostile majority.
    """

    needs_senders = True

    alpha: float | None = Field(
        None, gt=0, description="The gap that makes a split count; by default 5 median gaps"
    )

    def least_senders(self) -> int:
        return 3

    def defend(self, updates: Updates, round: Round) -> Decision:
        seen = round.state.setdefault("rounds", {})
        seen |= {name: seen.get(name, 0) + 1 for name in updates.names}
        counts = np.array([[seen[name]] for name in updates.names])
        minors, parts = [], []
        for sums in stacked_blocks(output_history(updates, round)):
            is_minor, gaps = two_means(sums / counts)
            minors.append(np.packbits(is_minor, axis=0))
            parts.append(gaps)
        gaps, parts = np.concatenate(parts), []
        usual = float(np.median(gaps[gaps > 0], overwrite_input=True)) if (gaps > 0).any() else 0.0
        is_indicative = gaps > (self.alpha or 5 * usual)
        sides = np.unpackbits(np.hstack(minors)[:, is_indicative], axis=0, count=len(updates))
        marks = ratio(sides.sum(axis=1), is_indicative.sum())
        return Decision(marks <= 0.5, "cluster", marks)
