"""A model of one's own as a target: Resemble AI's speaker encoder (Apache-2.0), from its published weights."""

import os
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

WINDOW, HOP = 160, 80  # in frames
QUIETEST = 10 ** (-30 / 20)


class VoiceEncoder(nn.Module):
    """From a batch of 16 kHz clips to embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(40, 256, 3, batch_first=True), nn.Linear(256, 256)
        weights = load_file(Path(os.environ["CERT_LIGHTNING_DATA"]) / "models" / "resemblyzer_ge2e.safetensors")
        self.load_state_dict({key: value for key, value in weights.items() if not key.startswith("similarity")})
        self.mel = MelSpectrogram(16_000, 400, hop_length=160, n_mels=40, norm="slaney", mel_scale="slaney")

    def forward(self, clips: Tensor) -> Tensor:
        gains = (QUIETEST * clips.shape[1] ** 0.5 / clips.norm(dim=1, keepdim=True)).clamp(min=1)
        frames = self.mel(clips * gains)
        windows = frames.unfold(2, min(WINDOW, frames.shape[2]), HOP).permute(0, 2, 3, 1)
        _, (states, _) = self.lstm(windows.flatten(0, 1))
        embeddings = F.normalize(torch.relu(self.linear(states[-1])))
        return F.normalize(embeddings.view(len(clips), -1, 256).mean(1))
