import math

import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates


class Bucketing(Defense):
    """Average the updates in random buckets, which makes skewed ones more alike.

    Paper: Karimireddy et al., ICLR 2022.
    Weak: One attacker taints a bucket, so the next rule stands `size` times fewer of them.
    """

    mixes = True

    size: int = Field(2, ge=1, description="Updates in a bucket")

    def rows_out(self, rows: int) -> int:
        return math.ceil(rows / self.size)

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        # Shuffled from the order of the norms, so that the order of the rows changes nothing.
        order = round.rng.permutation(np.argsort(updates.norms(), kind="stable"))
        members = np.zeros((self.rows_out(n), n))
        members[np.arange(n) // self.size, order] = 1
        return Decision(np.ones(n), mixing=members / members.sum(axis=1, keepdims=True))
