"""Small networks for the FedDiscrete examples. They are plain models, which any rule can train."""

import torch
from torch import nn


class Shift(nn.Module):
    """Standardise digits. In training, also move each batch by up to one pixel."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.training:
            images = images.roll(torch.randint(-1, 2, [2]).tolist(), (2, 3))
        return (images - 0.13) / 0.31


class Whiten(nn.Module):
    """Stress colour and edges, or random filters would see little but brightness."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        grey = images.mean(dim=1, keepdim=True)
        vivid = (grey - 0.47 + 3 * (images - grey)).contiguous(memory_format=torch.channels_last)
        if self.training:
            vivid[::2] = vivid[::2].flip(3)
        return 12 * (vivid - 0.9 * nn.functional.avg_pool2d(vivid, 3, 1, 1, False, False))


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride), nn.ReLU(inplace=True)]


def model(shape: tuple[int, ...], outputs: int) -> nn.Module:
    if shape == (1, 28, 28):
        body = [Shift(), *convolution(1, 32, 6, 2), *convolution(32, 32, 3, 2)]
        body += [*convolution(32, 64, 3), nn.Flatten(), nn.Linear(576, hidden := 128)]
    else:
        body = [Whiten(), nn.Conv2d(3, 32, 3), nn.MaxPool2d(2), nn.ReLU(), nn.GroupNorm(1, 32)]
        body += [*convolution(32, 96, 3, 2), nn.GroupNorm(1, 96), *convolution(96, 128, 3)]
        body += [nn.AvgPool2d(3, 2), nn.GroupNorm(1, 128), nn.Flatten()]
        body += [nn.Linear(512, hidden := 256)]
    network = nn.Sequential(*body, nn.ReLU(), nn.Linear(hidden, outputs))
    return network.to(memory_format=torch.channels_last)
