"""A ClientApp that spoils its reply in another way each round."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

KEY = "2.weight"
LAST = "4.weight"


def _with_one(array, value):
    array.flat[3] = value
    return array


def _lying_header(array):
    data = Array(array).data.replace(b"(64, 64)", b"(64, 65)")
    return Array("float32", (64, 64), "numpy.ndarray", data)


def _fails(model):
    raise RuntimeError("boom\n\x1b[2J[bold]")


# The reason that each must get, how it changes the model, and the count that it claims.
FAULTS = [
    ("non-finite", lambda m: m | {KEY: _with_one(m[KEY], np.nan)}, 50),
    ("non-finite", lambda m: m | {KEY: _with_one(m[KEY], -np.inf)}, 50),
    ("shape", lambda m: m | {KEY: m[KEY][:-1]}, 50),
    ("shape", lambda m: m | {LAST: m[LAST].T}, 50),
    ("shape", lambda m: m | {KEY: _lying_header(m[KEY])}, 50),
    ("dtype", lambda m: m | {KEY: m[KEY].astype(np.float64)}, 50),
    ("dtype", lambda m: m | {KEY: m[KEY].astype(np.int32)}, 50),
    ("keys", lambda m: {k: v for k, v in m.items() if k != KEY}, 50),
    ("keys", lambda m: m | {"extra": np.ones(2, np.float32)}, 50),
    ("malformed", lambda m: m | {KEY: Array("float32", (64, 64), "numpy.ndarray", b"junk")}, 50),
    ("too-large", lambda m: m | {KEY: np.zeros(3_000_000, np.float32)}, 50),
    ("error", _fails, 50),
    *(("sample-count", dict, n) for n in (0, -5, np.nan, np.inf, 10**30, [1, 2])),
]

app = ClientApp()


@app.train()
def train(message, context):
    _, spoil, count = FAULTS[message.content["config"]["server-round"] - 1]
    model = spoil({key: array.numpy() for key, array in message.content["arrays"].items()})
    arrays = ArrayRecord({k: v if isinstance(v, Array) else Array(v) for k, v in model.items()})
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": count})})
    return Message(content, reply_to=message)


boaster = ClientApp()


@boaster.train()
def boast(message, context):
    """Send an all-zero model, and claim to have nearly all the data."""
    zeros = {key: Array(array.numpy() * 0) for key, array in message.content["arrays"].items()}
    metrics = MetricRecord({"num-examples": 10**15, "unheard-of": 1.0})
    return Message(RecordDict({"arrays": ArrayRecord(zeros), "metrics": metrics}), reply_to=message)
