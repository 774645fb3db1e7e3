"""Every reason for which a server rejects a node, in plain words."""

from typing import NamedTuple


class Meaning(NamedTuple):
    cause: str
    """It completes "rejected because"."""
    remedy: str
    """What to do if the node is honest."""
    background: str = ""


_LINK = "Check its power, its network and its log."
_INSTALL = "Give it the same version of Hedgerow, task file and provisioning as its parent."
_APP = "Have its ClientApp reply with one MetricRecord, which holds num-examples."
_LABELS = "Check its labels: a swapped, shifted or renamed class looks the same."
_SCALE = "Check that its inputs have the units and the range of the other nodes' inputs."
_UNUSUAL = (
    "This rule rejects what is unusual, so honest data that is unlike the others' is enough. "
    "If that is the case, use a rule that judges harm, such as hedge."
)
_BLAMELESS = "The node is not at fault."

SCREENING = {
    "timeout": Meaning(
        "it did not reply in time", f"{_LINK} If it is only slow, raise its parent's deadline_s."
    ),
    "error": Meaning("its code raised an error", "Its log has the cause."),
    "malformed": Meaning("its reply could not be read as an update", _INSTALL),
    "too-large": Meaning("its reply was over the size limit", _INSTALL),
    "round": Meaning("it answered another round", _INSTALL),
    "no-update": Meaning(
        "it had no update to send",
        "Explain its clients, and look for rollbacks with `hedgerow audit`.",
        "An edge sends none when it accepts none of its clients, or discards their aggregate.",
    ),
    "revoked": Meaning("its certificate was revoked", "Enrol it again, with a new key."),
    "keys": Meaning("its model has other layers", _INSTALL),
    "shape": Meaning("a layer of its model has another shape", _INSTALL),
    "dtype": Meaning("a layer of its model has another number type", _INSTALL),
    "non-finite": Meaning(
        "its update held NaN or infinity",
        "Look for extreme values in its data, or lower train.lr.",
    ),
    "sample-count": Meaning("it gave no valid count of its samples", _APP),
    "metrics": Meaning("its metrics could not be read", _APP),
    "cohort": Meaning(
        "its cohort gave no sum",
        "Look for nodes that dropped out in the same rounds.",
        "Under secure aggregation a cohort fails as a whole, and nobody can tell who spoiled it.",
    ),
    "ranking": Meaning("its upload was no valid ranking", _INSTALL),
    "no-data": Meaning("it had no training data", "Give it data, or check the path to its data."),
}
"""Of a reply that no defense got to see."""

DEFENDING = {
    "backdoor": Meaning(
        "it kept training a trigger",
        "Look for a mark like the trigger, such as a stamp, a watermark or a hum, that its "
        "samples of that class share. Remove the mark, and check their labels.",
        "A trigger is a change to any input that makes the model give one class. The server found "
        "one in the model, and this node's updates made it work better.",
    ),
    "one-way": Meaning(
        "it and others were sending new inputs to one class",
        "If its samples of that class are sound, add some of them to the server's root set.",
        "Several nodes trained on the same kind of input, which the root set lacks, and gave it "
        "all one label. A backdoor does that, and so does a real new case. The server cannot tell "
        "which, so it admits their updates slowly, and bans nobody for it.",
    ),
    "contrary": Meaning(
        "it trained in the wrong direction",
        _LABELS,
        "Its updates pushed the model away from the true labels of the server's root set, or "
        "under hedge-rootless against the other nodes. Flipped labels or signs do that.",
    ),
    "ruinous": Meaning(
        "its model had lost much of what was learned",
        f"{_SCALE} Check its labels, or lower train.lr.",
        "The server tested the node's model on its root set. Noise and scaled updates do that.",
    ),
    "accuracy": Meaning("its model was clearly less accurate on the root set", _LABELS),
    "loss": Meaning("its model had a clearly higher loss on the root set", _SCALE),
    "norm": Meaning(
        "its update was far longer or shorter than the others",
        f"{_SCALE} If it has far more or less data, set train.steps in place of train.epochs.",
    ),
    "angle": Meaning("its update pointed another way than the rule expects", _UNUSUAL),
    "silent": Meaning(
        "it raised no alarm when others rightly did",
        "Use Siren's default rule, which does not judge by alarms.",
    ),
    "false-alarm": Meaning(
        "it raised an alarm that the server could not confirm",
        "Use Siren's default rule, which allows for chance, or raise alarm_margin.",
    ),
    "distance": Meaning("its update was further from the others than those chosen", _UNUSUAL),
    "cluster": Meaning("its update fell outside the main group", _UNUSUAL),
    "outlier": Meaning("its update lay furthest along the main axis of spread", _UNUSUAL),
    "signs": Meaning("the signs of its update were unlike the majority's", _UNUSUAL),
    "correlation": Meaning("its update was too unlike the median update", _UNUSUAL),
    "residual": Meaning("its values lay far from a line through the others'", _UNUSUAL),
    "kernels": Meaning("it had oddly many or few unusual kernels", _UNUSUAL),
    "reconstruction": Meaning("its update was unlike those made from the root set", _UNUSUAL),
    "attention": Meaning("its update resembled the attacks that the server rehearsed", _UNUSUAL),
    "contribution": Meaning("its ranking of the last layer stood apart", _UNUSUAL),
    "similarity": Meaning(
        "its updates were too like another node's, as those of colluders are",
        "Check that no two nodes read the same data.",
    ),
    "mixed-out": Meaning("none of the mixtures that the rule made took in its update", _UNUSUAL),
    "too-few": Meaning(
        "too few updates came for the rule to work",
        f"{_BLAMELESS} Bring more nodes online, or choose a rule that needs fewer.",
    ),
    "strategy-failed": Meaning(
        "the server's Flower strategy failed",
        f"{_BLAMELESS} `hedgerow audit --event note` has the error.",
    ),
    "rejected": Meaning("the defense gave it no weight", "Have the defense name its reasons."),
}

RETIRED = {
    "foreign": Meaning(
        "its updates taught what the root set does not explain",
        "Upgrade its parent: hedge no longer rejects a device for inputs of its own kind.",
        "In Hedgerow 0.1.0, hedge took that for a backdoor.",
    )
}
"""Only older records have these."""

MEANINGS = SCREENING | DEFENDING | RETIRED
