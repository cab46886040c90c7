"""Tiny PyTorch networks that are written as people write them, each for a (batch, 2, 50) input."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

INPUTS = np.random.default_rng(0).standard_normal((200, 2, 50), np.float32)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(2, 6, 4, padding="same"), nn.Conv1d(6, 8, 3, 2, 1, groups=2)
        self.norm, self.hidden, self.head = nn.BatchNorm1d(5), nn.Linear(56, 5), nn.Linear(5, 4)

    def forward(self, x):
        x = F.max_pool1d(F.relu6(self.first((x - 0.1) / 2)), 3, 2, ceil_mode=True)
        x = F.avg_pool1d(self.second(x), 3, 2, 1)
        x = F.dropout(F.relu(self.norm(self.hidden(x.view(x.size(0), -1)))), 0.5, self.training)
        return self.head(x).softmax(1)


class Dense(nn.Module):
    """Batch norm after a concatenation, and the features as a second output."""

    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Conv1d(2, 4, 5), nn.Linear(13, 4)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(n), nn.ReLU(), nn.Conv1d(n, 3, 3, padding=1)) for n in (4, 7, 10)
        )
        self.norm = nn.BatchNorm1d(13)

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = torch.cat([layer(x), x], 1)
        features = F.adaptive_avg_pool1d(F.relu(self.norm(x)), 1).squeeze(-1)
        return self.head(features), features


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(2, 4, 3, padding=4, dilation=2), nn.Conv1d(4, 4, 2, dilation=3)
        self.gain, self.mix, self.head = nn.Parameter(torch.rand(4, 1)), nn.Linear(4, 5), nn.Linear(10, 4)

    def forward(self, x):
        x = F.leaky_relu(self.first(x)[:, :, :-4], 0.1)
        x = F.relu(x + self.second(F.pad(x, (3, 0))) * self.gain)
        x = self.mix(x.transpose(1, 2))
        return self.head(torch.cat([x[:, -1], x.amax(1)], -1))


class Image(nn.Module):
    """2-D layers, and a shortcut that pads its channels."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 4, (5, 1)), nn.Conv2d(4, 6, (3, 1), (2, 1), (1, 0))
        self.head = nn.Conv2d(6, 4, 1)

    def forward(self, x):
        x = F.relu(self.first(x.unsqueeze(-1)))
        x = self.second(x) + F.pad(x[:, :, ::2], (0, 0, 0, 0, 1, 1))
        return self.head(F.avg_pool2d(x, (2, 1), ceil_mode=True)).mean((2, 3))


class Gated(nn.Module):
    """Smooth activations, which older opsets spell out, and squeeze and excite."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(2, 6, 3), nn.GELU(), nn.BatchNorm1d(6), nn.Conv1d(6, 6, 1), nn.GELU("tanh")),
            *(nn.Conv1d(6, 6, 1), nn.SiLU(), nn.Conv1d(6, 6, 1), nn.Hardswish()),
        )
        self.gate, self.head = nn.Linear(6, 6), nn.Linear(6, 4)

    def forward(self, x):
        x = self.layers(x)
        x = F.hardsigmoid(self.gate(x.mean(2)))[..., None] * x
        return F.log_softmax(self.head(x.amax(2).tanh()), 1)


class Picture(nn.Module):
    """Windows over both axes, and a shuffle of the channels."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 4, 3, padding=(2, 1), dilation=(2, 1), padding_mode="reflect")
        self.second, self.head = nn.Conv2d(4, 6, (3, 2), (2, 1), groups=2), nn.Linear(30, 4)

    def forward(self, x):
        x = F.relu(self.first(x.view(-1, 1, 10, 10)))
        x = x.view(-1, 2, 2, 10, 10).transpose(1, 2).reshape(-1, 4, 10, 10)
        x = F.avg_pool2d(self.second(F.pad(x, (1, 0, 0, 2))), 3, 2, 1)
        return self.head(x.mean(2).flatten(1))


class Spectrogram(nn.Module):
    """A log-mel CNN, with the floor under its peak that torchaudio gives it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("taper", torch.hann_window(16))
        self.register_buffer("bands", torch.rand(5, 9))
        self.conv, self.head = nn.Conv2d(1, 4, 3), nn.Linear(4, 4)

    def forward(self, x):
        power = torch.stft(x.flatten(1), 16, 8, window=self.taper, return_complex=False).pow(2).sum(-1)
        level = torch.log10((self.bands @ power).clamp(min=1e-6))
        level = torch.maximum(level, level.amax((1, 2), keepdim=True) - 0.5)
        return self.head(self.conv(level[:, None]).amax((2, 3)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = (
            nn.Conv2d(1, 2, (3, 8), (1, 6), (1, 0)),
            nn.LayerNorm(4),
            nn.Linear(5, 4),
        )
        self.gru, self.lstm = (
            nn.GRU(4, 3, batch_first=True, bidirectional=True),
            nn.LSTM(6, 5, batch_first=True),
        )

    def forward(self, x):
        x = self.norm(self.conv(x[:, None]).permute(0, 3, 1, 2).flatten(2))
        every, (last, _) = self.lstm(self.gru(x)[0])
        return self.head(every.mean(1) + last[-1])


HABITS = {kind.__name__.lower(): kind for kind in (Plain, Dense, Causal, Image, Gated, Picture)}
FLOAT_HABITS = {kind.__name__.lower(): kind for kind in (Spectrogram, Recurrent)}


def build(name):
    torch.manual_seed(0)
    model = (HABITS | FLOAT_HABITS)[name]()
    for _ in range(20):  # Gives batch norm statistics of its own.
        model(torch.from_numpy(INPUTS[:32]))
    return model.eval()
