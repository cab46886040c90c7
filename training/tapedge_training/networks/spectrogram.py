"""A small 2-D CNN on a log-mel spectrogram. The front end is part of the network, and stays in float."""

from itertools import pairwise

from torch import nn

from tapedge.graph import form
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Window
from tapedge.graph.spectral import AUDIO_RATE_HZ, band_powers, decibels, hann, pre_emphasis, unit_power
from tapedge_training.networks.operators import Filter, Fixed, Wired

BANDS = 64
FLOOR = 1e-3
"""Of the tap's mean power. Fainter parts of the spectrogram are the room's, and are not heard."""
CHANNELS = (1, 8, 16, 32)


def spectrogram_layers(window: int) -> list[nn.Module]:
    """The frames follow the window's length and the bands the sample rate, so the image has one size."""
    frame, hop = window // 4, window // 32
    tap, _ = unit_power(pre_emphasis(Expression.input(1, window)))
    # The padding puts the strike in the middle of a frame, where the taper spares it.
    powers = band_powers(tap.pad(frame // 2, 0), AUDIO_RATE_HZ, BANDS, hann(frame), hop)
    image, columns = build(decibels(powers, FLOOR).reshape(1, -1)), powers.shape[1]

    layers: list[nn.Module] = [Wired(image, lambda node: [Fixed(node.op)]), nn.BatchNorm2d(1)]
    near, pair = Window(3, pad=(1, 1)), Window(2, 2)
    for inputs, outputs in pairwise(CHANNELS):
        layers += [
            Filter(inputs, outputs, Window.over_image(near, near, columns)),
            Fixed(form.MaxPool(Window.over_image(pair, pair, columns))),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
        columns //= 2
    # Only time is averaged out: which band rings is most of what tells a defect.
    return [*layers, Fixed(form.AveragePool(Window.over_image(Window(1), Window(columns), columns)))]
