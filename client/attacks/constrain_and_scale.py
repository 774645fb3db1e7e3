from client.attacks.backdoor import Rate
from client.attacks.badnets import BadNets
from client.attacks.poisoning import Alpha, Effort, Norm


class ConstrainAndScale(BadNets):
    """Train a backdoor with a penalty on the update's length, then scale it to the usual one.

    Paper: Bagdasaryan et al., AISTATS 2020.
    Departs: The server's bound is taken to be the median honest length.
    Weak: It hides its length, not its angle. It needs many rounds.
    """

    rate: Rate = 0.3
    effort: Effort = 3.0
    alpha: Alpha = 0.7
    norm: Norm = 1.0
