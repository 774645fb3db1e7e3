"""The ground truth that runs are scored against. No defense and no link ever sees it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from client.attacks.catalog import build_attack
from client.attacks.notebook import Notebook
from client.attacks.success import targeted_success
from cloud_server.evaluation import Goal
from common.config.errors import InputError
from common.config.schema import AttackSpec
from common.state.store import State
from common.training.network import Network
from common.training.samples import Samples
from common.training.weights import Weights
from hedgerow.malicious import Folders
from hedgerow.plan import Plan


class GroundTruth:
    def __init__(
        self, attacks: Mapping[str, AttackSpec], config: Mapping[str, Any], folders: Folders
    ) -> None:
        self.config = config
        self.attackers = sorted(attacks)
        self._specs = attacks
        self._folders = folders
        by_spec = defaultdict(list)
        for name, spec in attacks.items():
            by_spec[spec.model_dump_json()].append(name)
        self._attacks = [(names, build_attack(attacks[names[0]])) for names in by_spec.values()]

    @classmethod
    def of(cls, plan: Plan, folders: Folders) -> "GroundTruth":
        config = plan.federation.model_dump(include={"attack"}, exclude_none=True)
        return cls(plan.attacks, config, folders)

    def is_attacking(self, node: str, global_round: int) -> bool:
        return node in self._specs and self._specs[node].schedule.covers(global_round)

    def _memories(self, names: list[str]) -> list[State]:
        found = (Notebook(self._folders(name)).latest(self._specs[name].name) for name in names)
        return list(filter(None, found))

    def require_notebooks(self) -> None:
        for names, attack in self._attacks:
            if attack.learns_goal and not self._memories(names):
                raise InputError(
                    f"{self._specs[names[0]].name} learns its inputs as it runs, and "
                    f"{Notebook(self._folders(names[0])).path} does not hold them. "
                    "Name the attackers' state with --state."
                )

    def goals(self, network: Network, model: Weights, test: Samples, round: int) -> list[Goal]:
        goals = []
        for names, attack in self._attacks:
            spec = self._specs[names[0]]
            # Colluders under different parents learn different inputs. The best of them counts.
            memories = self._memories(names) if attack.learns_goal else []
            shares = [
                [targeted_success(p, network, model, test) for p in attack.bind(network, m).parts()]
                for m in memories or [{}]
            ]
            for part, own in zip(attack.parts(), zip(*shares, strict=True), strict=True):
                goals.append(
                    Goal(
                        attack=spec.name,
                        knowledge=spec.knowledge,
                        is_targeted=part.goal(test.batch(slice(1))) is not None,
                        target=getattr(part, "target", None),
                        is_active=spec.schedule.covers(round),
                        success=max((share for share in own if share is not None), default=None),
                    )
                )
        return goals
