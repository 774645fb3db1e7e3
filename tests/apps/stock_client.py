"""A plain Flower ClientApp for the demo's MLP. It knows nothing of Hedgerow."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits

app = ClientApp()


@app.train()
def train(message, context):
    pixels, labels = load_digits(return_X_y=True)
    own = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    inputs, labels = torch.tensor(pixels[own] / 4 - 2).float(), torch.tensor(labels[own])
    weights = message.content["arrays"].to_torch_state_dict()
    first, first_bias, last, last_bias = (tensor.requires_grad_() for tensor in weights.values())
    optimizer = torch.optim.SGD(weights.values(), message.content["config"]["lr"], momentum=0.9)
    for _ in range(context.run_config["steps"]):
        logits = torch.relu(inputs @ first.T + first_bias) @ last.T + last_bias
        loss = torch.nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    calls = context.state.config_records.get("calls", {"n": 0})["n"] + 1
    context.state["calls"] = ConfigRecord({"n": calls})
    assert calls == message.content["config"]["server-round"], "the context was not kept"
    metrics = MetricRecord({"train_loss": loss.item(), "num-examples": len(labels)})
    return Message(
        RecordDict({"arrays": ArrayRecord(weights), "metrics": metrics}), reply_to=message
    )
