from client.attacks.badnets import BadNets
from client.attacks.poisoning import Effort, Spare


class Neurotoxin(BadNets):
    """Plant a backdoor in the coordinates that honest training moves least, so that it lasts.

    Paper: Zhang et al., ICML 2022.
    Departs: The most used coordinates come from this round's known updates, not the last aggregate.
    Weak: Its exact zeros set it apart. It takes longer to plant.
    """

    effort: Effort = 3.0
    spare: Spare = 0.05
