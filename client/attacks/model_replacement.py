from client.attacks.backdoor import Rate
from client.attacks.badnets import BadNets
from client.attacks.poisoning import Effort, Pace, Scale


class ModelReplacement(BadNets):
    """Train a backdoored model, and enlarge the update so that the mean becomes that model.

    Paper: Bagdasaryan et al., AISTATS 2020.
    Departs: The factor is the inverse of the attackers' share of all clients.
    Weak: Any bound on the norm.
    """

    rate: Rate = 0.3
    effort: Effort = 10.0
    pace: Pace = 0.3
    scale: Scale = "replace"
