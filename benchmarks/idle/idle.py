"""Rounds with no training: as a Hedgerow task, a Flower app, and a `start_server` program."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

LAYERS = 10

client = ClientApp()
server = ServerApp()


def setting(name: str) -> int:
    return int(os.environ[f"IDLE_{name}"])


def layers() -> list[np.ndarray]:
    values = np.random.default_rng(0).random(setting("MB") * 250_000, np.float32)
    return np.split(values, LAYERS)


def mark_round(*_: object, **__: object) -> None:
    with Path(os.environ["IDLE_MARKS"]).open("a") as marks:
        print(time.monotonic(), file=marks)


def model():
    import torch

    return torch.nn.ParameterList(map(torch.from_numpy, layers()))


def data(node: str, split: str) -> None:
    return None


@client.train()
def echo(message: Message, _: Context) -> Message:
    records = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(records), reply_to=message)


@server.main()
def main(grid: Grid, _: Context) -> None:
    from flwr.serverapp.strategy import FedAvg

    nodes = setting("CLIENTS")
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=nodes, min_available_nodes=nodes)
    strategy.start(grid, ArrayRecord(layers()), setting("ROUNDS"), evaluate_fn=mark_round)


def start_server(address: str, *tls: bytes) -> None:
    import flwr.server
    from flwr.common import ndarrays_to_parameters

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=setting("CLIENTS"),
        min_available_clients=setting("CLIENTS"),
        initial_parameters=ndarrays_to_parameters(layers()),
    )
    # Given as `evaluate_fn`, it would make the server unpack the model once more.
    strategy.evaluate = mark_round
    config = flwr.server.ServerConfig(setting("ROUNDS"))
    flwr.server.start_server(
        server_address=address, config=config, strategy=strategy, certificates=tls or None
    )


def start_client(address: str, *tls: bytes) -> None:
    import flwr.client
    from flwr.common import Code, FitIns, FitRes, Status

    class Echo(flwr.client.Client):
        def fit(self, ins: FitIns) -> FitRes:
            return FitRes(Status(Code.OK, ""), ins.parameters, 1, {})

    flwr.client.start_client(
        server_address=address, client=Echo(), root_certificates=tls[0] if tls else None
    )


if __name__ == "__main__":
    role, address, *files = sys.argv[1:]
    start = {"server": start_server, "client": start_client}[role]
    start(address, *(Path(file).read_bytes() for file in files))
