"""The similarity encoder of Stateful Detection (Chen, Carlini and Wagner, 2020)."""

from torch import nn

EMBEDDING_SIZE = 256


def similarity_encoder(size: int) -> nn.Module:
    network = nn.Sequential()
    for inputs, width in [(3, 32), (32, 64)]:
        network.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU()])
        network.extend([nn.MaxPool2d(2), nn.Dropout(0.25)])
        size = (size - 2) // 2
    network.extend([nn.Flatten(), nn.Linear(64 * size**2, 512), nn.ReLU(), nn.Dropout(0.5)])
    return network.append(nn.Linear(512, EMBEDDING_SIZE))
