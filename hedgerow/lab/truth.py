"""The ground truth that runs are scored against. No defense and no link ever sees it."""

from collections.abc import Mapping
from typing import Any

from client.attacks.catalog import build_attack
from client.attacks.success import targeted_success
from common.config.schema import AttackSpec
from common.training.network import Network
from common.training.samples import Samples
from common.training.weights import Weights
from hedgerow.plan import Plan


class GroundTruth:
    def __init__(self, attacks: Mapping[str, AttackSpec], config: Mapping[str, Any]) -> None:
        self.config = config
        self.attackers = sorted(attacks)
        self._specs = attacks
        distinct = {spec.model_dump_json(): spec for spec in attacks.values()}
        self._attacks = [build_attack(spec) for spec in distinct.values()]

    @classmethod
    def of(cls, plan: Plan) -> "GroundTruth":
        return cls(plan.attacks, plan.federation.model_dump(include={"attack"}, exclude_none=True))

    def is_attacking(self, node: str, global_round: int) -> bool:
        return node in self._specs and self._specs[node].schedule.covers(global_round)

    def success(self, network: Network, model: Weights, test: Samples) -> list[float | None]:
        return [targeted_success(attack, network, model, test) for attack in self._attacks]
