"""The arena's training on Flower's simulation, on ByzFL, and with no federation at all.

Run as `simulation_peers.py PEER CLIENTS ROUNDS THREADS`. It imports nothing of Hedgerow's.
"""

import gzip
import multiprocessing
import os
import sys
import time
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import torch
from torch import nn

STEPS, BATCH, LR, MOMENTUM = 10, 32, 0.03, 0.9


@cache
def load(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        path = Path(os.environ["HEDGEROW_DATA_DIR"], "FashionMNIST", "raw", f"{split}-{name}-ubyte")
        data = path.read_bytes() if path.exists() else gzip.open(f"{path}.gz").read()  # noqa: SIM115
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)[header:]

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).long()


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 5, 2, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def scaled(images: torch.Tensor) -> torch.Tensor:
    return images * (4 / 255) - 2


def epoch(client: int, clients: int) -> list[torch.Tensor]:
    rows = torch.arange(client, len(load("train")[1]), clients)
    return list(rows[torch.randperm(len(rows))].split(BATCH))


def batch(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = load("train")
    return scaled(images[rows]), labels[rows]


def descend(model: nn.Module, batches) -> None:
    optimizer = torch.optim.SGD(model.parameters(), LR, MOMENTUM, fused=True)
    for inputs, labels in batches:
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def print_accuracy(model: nn.Module) -> None:
    images, labels = load("t10k")
    logits = torch.cat([model(scaled(part)) for part in images.split(256)])
    print("result", (logits.argmax(dim=1) == labels).float().mean().item())


def on_byzfl(clients: int, rounds: int) -> None:
    import byzfl
    from torch.utils.data import DataLoader

    class Share:
        def __init__(self, client: int) -> None:
            self.client = client

        def __iter__(self):
            return iter(epoch(self.client, clients))

    byzfl.fed_framework.models.small_cnn = small_cnn
    common = {"model_name": "small_cnn", "device": "cpu", "optimizer_name": "SGD"}
    common |= {"learning_rate": LR, "weight_decay": 0.0, "learning_rate_decay": 1.0}
    common |= {"milestones": [], "optimizer_params": {"momentum": MOMENTUM, "fused": True}}
    own = {"loss_name": "CrossEntropyLoss", "LabelFlipping": False, "nb_labels": 10}
    own |= {"momentum": 0.0, "store_per_client_metrics": False}
    # Whole batches by index, which is many times faster than a loader's usual way.
    rows = torch.arange(len(load("train")[1]))
    loaders = (DataLoader(rows, None, sampler=Share(c), collate_fn=batch) for c in range(clients))
    nodes = [byzfl.Client(common | own | {"training_dataloader": each}) for each in loaders]
    rule = {"aggregator_info": {"name": "Median", "parameters": {}}, "pre_agg_list": []}
    server = byzfl.Server(common | rule | {"test_loader": DataLoader([])})
    for _ in range(rounds):
        for node in nodes:
            node.set_model_state(server.get_dict_parameters())
            node.optimizer.state.clear()
            node.compute_model_update(STEPS)
        trained = torch.stack([node.get_flat_parameters() for node in nodes])
        # Its median is faster on NumPy.
        server.set_parameters(torch.from_numpy(server.aggregate(trained.numpy())))
    print_accuracy(server.model)


def on_flower(clients: int, rounds: int) -> None:
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Keeps every address on loopback, and the workers at full priority.
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    import simulation_peers as shared  # By name, so that each of Ray's actors loads the data once.
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedMedian
    from flwr.simulation import run_simulation
    from ray._private.node import Node

    # Even with usage statistics off, that process asks cloud metadata addresses and reports home.
    assert Node.start_api_server
    Node.start_api_server = lambda *_, **__: None
    client, server = ClientApp(), ServerApp()

    @client.train()
    def train(message, context):
        torch.set_num_threads(1)
        model, own = shared.small_cnn(), shared.epoch(context.node_config["partition-id"], clients)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        shared.descend(model, map(shared.batch, islice(cycle(own), STEPS)))
        reply = {"a": ArrayRecord(model.state_dict()), "m": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(reply), reply_to=message)

    @server.main()
    def main(grid, _):
        model = small_cnn()
        rule = FedMedian(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
        result = rule.start(grid, ArrayRecord(model.state_dict()), rounds)
        model.load_state_dict(result.arrays.to_torch_state_dict())
        print_accuracy(model)

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, clients, backend_config=resources)


def bare(clients: int, rounds: int) -> None:
    """Prints the seconds of the steps alone, shared evenly by one process a core."""
    cores, fork = len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    batches, model = list(map(batch, islice(cycle(epoch(0, clients)), STEPS))), small_cnn()
    descend(model, batches)

    def work() -> None:
        for _ in range(clients * rounds // cores):
            # Or it would fit these few batches until its gradients are denormal, and slow.
            model.load_state_dict(start)
            descend(model, batches)

    start = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    workers, started = [fork.Process(target=work) for _ in range(cores)], time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print("result", time.perf_counter() - started)


if __name__ == "__main__":
    peer, *numbers, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    {"byzfl": on_byzfl, "flower": on_flower, "bare": bare}[peer](*map(int, numbers))
