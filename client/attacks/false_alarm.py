from pydantic import Field

from client.attacks.base import Solitary, Turn
from common.training.weights import Vector

_DECOY_SCALE = -4


class FalseAlarm(Solitary):
    """Train honestly but always alarm, to have Siren evict the silent honest clients.

    The published rule does that when it finds a bad update among two or more alarms, so one
    colluder spoils its own as a decoy.

    Paper: Guo et al., SoCC 2021.
    Departs: The decoy is ours.
    Weak: Siren's default rule, which tests everyone.
    """

    alarm: bool = Field(True, description="Raise a Siren alarm, or vote against the model")
    decoy: bool = Field(
        True, description="One of two or more colluders, in turn, spoils its update"
    )

    def shape(self, update: Vector, turn: Turn) -> Vector:
        group = turn.accomplices
        is_decoy = self.decoy and len(group) > 1 and turn.name == group[turn.round % len(group)]
        return update * _DECOY_SCALE if is_decoy else update
