import numpy as np
from pydantic import Field

from common.config.schema import share_of
from common.training.alarm import ALARM
from common.training.validation import BASELINE, LONGEST_LOOKBACK, VOTE, Validator, VoteRule
from common.training.weights import Weights
from edge_server.defenses.base import Decision, Defense, Rollback, Round
from edge_server.defenses.updates import Updates


class Baffle(Defense):
    """Children test each new model on their own data, and vote to discard one that errs unusually.

    Paper: Andreina et al., ICDCS 2021.
    Departs: All connected children vote, from their own records. The threshold has a margin.
    Weak: A slow or early backdoor. It names nobody, so a steady attacker stalls the run.
    """

    needs_link = True

    lookback: int = Field(
        20, ge=4, le=LONGEST_LOOKBACK, description="Accepted rounds that a validator compares with"
    )
    quorum: float = Field(0.5, gt=0, le=1, description="Share of the validators that rolls back")
    margin: float = Field(
        1.25, gt=0, description="Factor on the usual outlier score; 1 is the paper's"
    )

    def defend(self, updates: Updates, round: Round) -> Decision:
        return Decision(np.ones(len(updates)))

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        if candidate is round.model or not round.ask:
            return None
        rule = VoteRule(self.lookback, self.margin, round.state.get("accepted", 0))
        present = round.ask(BASELINE, round.model, {name: {} for name in round.children})
        answers = round.ask(VOTE, candidate, dict.fromkeys(present, rule.settings()))
        votes = [answer.get(ALARM) for answer in answers.values()]
        if round.root:
            own = Validator(round.state.setdefault("validator", {}), round.root)
            own.see_baseline(round.model, round.number)
            votes.append(own.objects(candidate, round.number, rule))
        # Abstentions count for the model, or a few liars would decide while the honest are new.
        if (against := sum(vote is True for vote in votes)) >= share_of(self.quorum, len(votes)):
            return Rollback(round.model, f"{against} of {len(votes)} validators voted against it")
        round.state["accepted"] = round.number
        return None
