import numpy as np
from pydantic import Field

from edge_server.defenses.base import Decision, Defense, Round
from edge_server.defenses.updates import Updates, length, ratio


class CenteredClipping(Defense):
    """Move from the last aggregate towards each update, by at most a radius.

    Paper: Karimireddy et al., ICML 2021.
    Departs: The radius is by default the median distance. Clients keep no momentum across rounds.
    Weak: Attacks that stay within the radius; it limits an attacker and never removes one.
    """

    ends_chain = True

    tau: float | None = Field(None, gt=0, description="The radius; by default the median distance")
    iterations: int = Field(3, ge=1, le=1000, description="Steps in a round")

    def defend(self, updates: Updates, round: Round) -> Decision:
        n = len(updates)
        last = round.state.get("centre", np.zeros(updates.width, np.float32))
        # The centre is always a combination of the updates and `last`, which is row n here.
        dots = updates.dots(last)[:, None]
        gram = np.block([[updates.gram(), dots], [dots.T, length(last) ** 2]])
        centre = np.eye(1, n + 1, n)[0]
        for _ in range(self.iterations):
            pulls = gram @ centre
            distances = np.sqrt((gram.diagonal() - 2 * pulls + centre @ pulls).clip(min=0))[:n]
            radius = self.tau or float(np.median(distances))
            steps = np.where(distances > radius, ratio(radius, distances), 1) / n
            centre = centre * (1 - steps.sum()) + np.append(steps, 0)
        aggregate = updates.weighted_sum(centre[:n]) + np.float32(centre[n]) * last
        round.state["centre"] = np.nan_to_num(aggregate)
        return Decision(centre[:n], "distance", distances, aggregate=aggregate)
