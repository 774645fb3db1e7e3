"""Softmax regression on digits, on Flower's own runtime. Node 0 sends NaN; node 1 flips signs."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from scipy.special import softmax
from sklearn.datasets import load_digits

import hedgerow

NODES = 5
PIXELS, LABELS = load_digits(return_X_y=True)
PIXELS = PIXELS / 16 - 0.5

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    node = int(context.node_config["partition-id"])
    pixels, labels = PIXELS[node :: NODES + 1], LABELS[node :: NODES + 1]
    [received] = message.content.array_records["arrays"].to_numpy_ndarrays()
    weights = received.copy()
    for _ in range(100):
        weights -= pixels.T @ (softmax(pixels @ weights, axis=1) - np.eye(10)[labels]) / len(labels)
    weights = received + {0: np.nan, 1: -4}.get(node, 1) * (weights - received)
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = hedgerow.RobustStrategy("flame", min_nodes=NODES, evaluate=False)
    start = ArrayRecord([np.zeros((64, 10))])
    result = strategy.start(grid, start, num_rounds=int(context.run_config["rounds"]))
    [weights] = result.arrays.to_numpy_ndarrays()
    test = slice(NODES, None, NODES + 1)
    print(f"test accuracy {np.mean((PIXELS[test] @ weights).argmax(axis=1) == LABELS[test]):.3f}")
