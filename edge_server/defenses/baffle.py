import numpy as np
from pydantic import Field

from common.config.schema import share_of
from common.training.alarm import ALARM
from common.training.validation import BASELINE, LONGEST_LOOKBACK, VOTE, Validator, VoteRule
from common.training.weights import Weights
from edge_server.defenses.base import Decision, Defense, Rollback, Round
from edge_server.defenses.updates import Updates

_EASING = 0.1


class Baffle(Defense):
    """Children test each new model on their own data, and vote to discard one that errs unusually.

    Paper: Andreina et al., ICDCS 2021.
    Departs: All connected children vote, from their own records. A rollback eases the next vote.
    Weak: A slow or early backdoor. It names nobody, so a steady attacker stalls the run.
    """

    needs_link = True

    lookback: int = Field(
        20, ge=4, le=LONGEST_LOOKBACK, description="Accepted rounds that a validator compares with"
    )
    quorum: float = Field(0.5, gt=0, le=1, description="Share of the validators that rolls back")
    margin: float = Field(
        1.25,
        ge=1,
        description="How far rollbacks in a row may raise the threshold; the paper has 1",
    )

    def defend(self, updates: Updates, round: Round) -> Decision:
        return Decision(np.ones(len(updates)))

    def review(self, candidate: Weights, round: Round) -> Rollback | None:
        if candidate is round.model or not round.ask:
            return None
        # The same base gives much the same candidate, so one false alarm would repeat for ever.
        margin = min(1 + _EASING * round.state.get("rollbacks", 0), self.margin)
        rule = VoteRule(self.lookback, float(margin), round.state.get("accepted", 0))
        present = round.ask(BASELINE, round.model, {name: {} for name in round.children})
        answers = round.ask(VOTE, candidate, dict.fromkeys(present, rule.settings()))
        votes = [answer.get(ALARM) for answer in answers.values()]
        if round.root:
            own = Validator(round.state.setdefault("validator", {}), round.root)
            own.see_baseline(round.model, round.number)
            votes.append(own.objects(candidate, round.number, rule))
        # Abstentions count for the model, or a few liars would decide while the honest are new.
        if (against := sum(vote is True for vote in votes)) >= share_of(self.quorum, len(votes)):
            round.state["rollbacks"] = round.state.get("rollbacks", 0) + 1
            return Rollback(round.model, f"{against} of {len(votes)} validators voted against it")
        round.state.update(accepted=round.number, rollbacks=0)
        return None
