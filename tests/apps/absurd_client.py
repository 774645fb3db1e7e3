"""A ClientApp whose updates are finite, and absurd in another way each round."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

LARGEST = float(np.finfo(np.float32).max)
MODELS = [
    lambda sent: sent,
    lambda sent: sent * 0,
    lambda sent: sent * 0 + 1e-44,
    lambda sent: sent * 0 + 1e38,
    lambda sent: sent * 0 + LARGEST,
    lambda sent: sent * 0 + LARGEST,
    lambda sent: sent * 0 - 1e37,
]

app = ClientApp()


@app.train()
def train(message, context):
    make = MODELS[message.content["config"]["server-round"] - 1]
    arrays = ArrayRecord({k: Array(make(a.numpy())) for k, a in message.content["arrays"].items()})
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 50})})
    return Message(content, reply_to=message)
