"""The least that trains small-cnn on Fashion-MNIST: the yardstick of client_memory.py."""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn


def read(name: str, header: int) -> torch.Tensor:
    path = Path(sys.argv[1], "FashionMNIST", "raw", name)
    packed = path.with_suffix(".gz")
    with path.open("rb") if path.exists() else gzip.open(packed) as file:
        file.read(header)
        data = bytearray()
        while piece := file.read(1 << 20):
            data += piece
    return torch.frombuffer(data, dtype=torch.uint8)


torch.set_num_threads(1)
images = read("train-images-idx3-ubyte", 16).reshape(-1, 1, 28, 28)
labels = read("train-labels-idx1-ubyte", 8).long()
model = nn.Sequential(
    *(nn.Conv2d(1, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 5, 2, 2), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)),
)
optimizer = torch.optim.SGD(model.parameters(), 0.03, 0.9)
for _ in range(400):
    rows = torch.randint(len(labels), [32])
    nn.functional.cross_entropy(model(images[rows] / 255), labels[rows]).backward()
    optimizer.step()
    optimizer.zero_grad()
