"""Every built-in attack, by the name that users write."""

from client.attacks.badnets import BadNets
from client.attacks.base import Attack
from client.attacks.false_alarm import FalseAlarm
from client.attacks.label_flip import LabelFlip
from client.attacks.noise import Noise
from client.attacks.non_finite import NonFinite
from client.attacks.sign_flip import SignFlip
from common.config.catalog import Catalog
from common.config.errors import InputError
from common.config.schema import AttackBlock, AttackSpec

ATTACKS = Catalog(
    "attack",
    {
        "sign-flip": SignFlip,
        "label-flip": LabelFlip,
        "noise": Noise,
        "non-finite": NonFinite,
        "false-alarm": FalseAlarm,
        "badnets": BadNets,
    },
)


def build_attack(spec: AttackSpec, where: str = "attack") -> Attack:
    try:
        found = ATTACKS.find(spec.name)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Attack)):
        raise InputError(f"{where}: {spec.name} is not a subclass of hedgerow.Attack.")
    return found.parse(spec.options, where, beside=AttackBlock.model_fields)
