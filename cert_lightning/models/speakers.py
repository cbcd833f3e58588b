"""SpeechBrain's speaker encoders, built in Python. A folder's hyperparams.yaml is code, and is never read."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cert_lightning.domains.audio import Audio

PUBLISHED = ("speechbrain/spkrec-ecapa-voxceleb", "speechbrain/spkrec-xvect-voxceleb")
WEIGHTS_FILE = "embedding_model.ckpt"


class SpeakerEncoder(nn.Module):
    """Log-mel features less their mean over the clip, and then the network, as in SpeechBrain's VoxCeleb recipes.

    ECAPA-TDNN of width 1024 and the X-vector of width 512 are the published networks.
    """

    domain = Audio()

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        _import_speechbrain()
        from speechbrain.lobes.features import Fbank
        from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
        from speechbrain.lobes.models.Xvector import Xvector

        self.features = Fbank(n_mels=80 if kind == "ecapa" else 24)
        self.embedding_size = 192 if kind == "ecapa" else width
        if kind == "ecapa":
            narrow = min(width // 2, 128)
            channels = [width] * 4 + [3 * width]
            self.embedding = ECAPA_TDNN(80, channels=channels, attention_channels=narrow, se_channels=narrow)
        else:
            channels = [width] * 4 + [1500 * width // 512]
            self.embedding = Xvector(in_channels=24, tdnn_channels=channels, lin_neurons=width)
            for layer in self.embedding.modules():  # its pooling draws global noise even in eval mode
                if hasattr(layer, "_get_gauss_noise"):
                    layer._get_gauss_noise = _mean_pooling_noise

    def forward(self, clips: Tensor) -> Tensor:
        features = self.features(clips)
        embeddings: Tensor = self.embedding(features - features.mean(1, keepdim=True))
        return embeddings.flatten(1)


def _mean_pooling_noise(shape: Sequence[int], device: Any = "cpu") -> Tensor:
    return torch.full(shape, 5e-5, device=device)


def _import_speechbrain() -> None:
    """Without what it does to the whole process: it turns on TF32, and lists modules that raise when inspected."""
    if "speechbrain" in sys.modules:
        return
    os.environ["SB_DISABLE_QUIRKS"] = "allow_tf32"
    from speechbrain.utils.importutils import LazyModule

    for name in [name for name, module in sys.modules.items() if isinstance(module, LazyModule)]:
        del sys.modules[name]


def architecture_name(state: dict[str, Tensor]) -> str | None:
    """Which encoder the weights of a SpeechBrain folder belong to."""
    for kind, key in [("ecapa", "blocks.0.conv.conv.weight"), ("xvector", "blocks.0.conv.weight")]:
        if key in state:
            return f"{kind}{len(state[key])}"
    return None
