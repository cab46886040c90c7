"""Random graphs of every operator, with scales fitted so that int8 values use their range."""

from typing import get_args

import numpy as np
from hypothesis import strategies as st

from tapedge.graph import form, interpreter
from tapedge.graph.form import Graph, Quant, Tensor, Window

KINDS = (
    "conv conv conv depthwise affine affine max average add concat pad slice reshape transpose softmax "
    "activation activation product"
)
MORE_KINDS = "function spectrum recurrent take shift conv2d conv2d depthwise2d max2d average2d"
ALL_KINDS = f"{KINDS} {MORE_KINDS}".split()
"""`KINDS` are those of plain 1-D networks, which a graph has unless it asks for others."""
CHANNELS = [1, 1, 2, 3, 4, 5, 6, 7, 12, 17, 33, 70]
LENGTHS = [1, 2, 3, 7, 8, 15, 16, 17, 18, 33, 56, 64, 100, 170, 257, 700, 2100]


class Builder:
    """Grows a graph node by node, and keeps each tensor's values for a few inputs."""

    def __init__(self, rng, int8, shape):
        self.rng, self.int8, self.nodes = rng, int8, []
        self.input = self.last = Tensor("input", *shape)
        self.inputs = rng.normal(size=(3, *shape)).astype(np.float32)
        self.values = {self.input: self.inputs}
        if int8:
            self.add(form.Affine.of(shape[0]))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def add(self, op, *inputs, real=False):
        """Append a node. An int8 output's scale comes from running the node at ever finer scales."""
        inputs = inputs or (self.last,)
        quant = Quant(1e3, 0) if self.int8 and not real else None
        for _ in range(5 if quant else 1):
            node = form.apply(op, inputs, f"t{len(self.nodes)}", quant)
            values = interpreter.evaluate(node, [self.values[tensor] for tensor in inputs])
            if quant:
                reach = (np.abs(values.astype(int) - quant.zero_point).max() + 1) * quant.scale
                quant = Quant(
                    max(reach / 120, 1e-3), int(self.pick(0, -128, 127, *self.rng.integers(-40, 40, 9)))
                )
        self.nodes.append(node)
        self.last, self.values[node.output] = node.output, values
        return node.output

    def finish(self):
        if self.int8:
            self.add(form.Affine.of(self.last.channels), real=True)
        return Graph(self.input, tuple(self.nodes), self.last)

    def bounds(self):
        return self.pick((-np.inf, np.inf), (-np.inf, np.inf), (0, np.inf), (0, 2), (-0.7, 1.3))

    def window(self, pool):
        length = self.last.length
        width = self.pick(1, 2, 2, 3, 3, 3, 4, 5, 7, 13, 31, min(length, 300))
        dilation = 1 if pool else self.pick(1, 1, 1, 2, 3, 16)
        span = (width - 1) * dilation + 1
        most = width - 1 if pool else span + 2
        pad = self.pick(
            (0, 0), (span // 2, (span - 1) // 2), (span - 1, 0), self.rng.integers(0, most + 1, 2).tolist()
        )
        window = Window(width, self.pick(1, 1, 1, 2, 3, 4, 8, width), dilation, tuple(pad))
        return window if span <= length + sum(pad) else self.window(pool)

    def conv(self, outputs=None, groups=None, window=None, pool=True):
        x, rng, window = self.last, self.rng, window or self.window(pool=False)
        groups = groups or self.pick(1, 1, 1, *(n for n in (2, 3) if x.channels % n == 0))
        shape = (outputs or self.pick(*CHANNELS)) * groups, x.channels // groups, window.taps
        gain = (shape[1] * shape[2]) ** -0.5
        if self.int8:
            weights = rng.integers(
                *self.pick((-127, 128), (-127, 128), (-128, 128), (-255, 256)), shape, np.int16
            )
            bias = rng.integers(-3000, 3000, shape[0], np.int32)
            scales = (rng.uniform(0.5, 1.5, shape[0]) * gain / 70).astype(np.float32)
        else:
            weights, bias, scales = (
                rng.normal(0, gain, shape).astype("f"),
                rng.normal(size=shape[0]).astype("f"),
                None,
            )
        self.add(form.Conv(weights, bias, window, groups, scales, *self.bounds()))
        sizes = window.sizes_after(x.length)
        if pool and min(sizes) > 1 and rng.random() < 0.3:
            halving = Window(2, 2)
            axes = (self.pick(halving, halving, Window(1)) for _ in sizes)
            self.add(form.MaxPool(Window.over_image(*axes, sizes[1]) if window.down else halving))

    def depthwise(self):
        self.conv(self.pick(1, 1, 2), self.last.channels)

    def window2d(self, pool):
        """Over the last tensor, cut short if need be to make whole rows."""
        x, pick = self.last, self.pick
        columns = min(pick(1, 2, 3, 5, 6, 8, 12, 16, 25, 33, 48), x.length)
        rows = min(x.length // columns, 40)
        if rows * columns < x.length:
            self.add(form.Slice(range(x.channels), range(rows * columns)))
        axes, square = [], pick(None, None, 1, 2, 3, 3)
        for size in (rows, columns):
            width = square or pick(1, 2, 3, 3, 4, 5, 7, 10, min(size, 12))
            dilation = 1 if pool else pick(1, 1, 1, 2, 3)
            span = (width - 1) * dilation + 1
            pad = pick(
                (0, 0), (span // 2, (span - 1) // 2), self.rng.integers(0, span + (not pool), 2).tolist()
            )
            pad = tuple(pad) if span <= size + sum(pad) else ((span - 1) // 2, span // 2)
            axes.append(Window(width, pick(1, 1, 1, 2, 2, 3, width), dilation, pad))
        return Window.over_image(*axes, columns)

    def conv2d(self):
        self.conv(window=self.window2d(pool=False))

    def depthwise2d(self):
        self.conv(self.pick(1, 1, 1, 2), self.last.channels, self.window2d(pool=False))

    def max2d(self):
        self.add(form.MaxPool(self.window2d(pool=True)))

    def average2d(self):
        self.add(form.AveragePool(self.window2d(pool=True), self.pick(False, True)))

    def function(self):
        if not self.int8:
            kind = self.pick(*get_args(form.FunctionKind))
            bounds = {"abs": (-np.inf, np.inf), "exp": (-np.inf, 3)}.get(kind, (0.1, np.inf))
            self.add(form.Affine.of(self.last.channels, 1, 0, *bounds))
            self.add(form.Function(kind))

    def spectrum(self):
        if not self.int8:
            self.add(form.Reshape(1, self.last.size))
            width = min(self.pick(1, 4, 7, 16, 64, 100, 256, 512, 2048, 8192), self.last.size)
            size = max(1 << (width - 1).bit_length(), 2) * self.pick(1, 1, 2)
            hop = max(self.pick(1, 3, width // 2, width, width + 5), self.last.size // 40, 1)
            self.add(form.Spectrum(np.float32(self.rng.random(width) / width**0.5), size, hop))

    def recurrent(self):
        if not self.int8:
            kind, gates = self.pick(("gru", 3), ("lstm", 4))
            units, x = self.pick(1, 3, 8, 16, 21, 64), self.last
            self.add(form.Slice(range(x.channels), range(min(x.length, 20))))
            weights = self.rng.normal(0, x.channels**-0.5, (gates * units, x.channels, 1)).astype("f")
            self.add(form.Conv(weights, np.zeros(gates * units, "f"), Window(1)))
            own = self.rng.normal(0, units**-0.5, (gates * units, units + 1)).astype("f")
            self.add(form.Recurrent(kind, own[:, 1:].copy(), own[:, 0].copy(), self.pick(False, True)))

    def take(self):
        axis = self.pick(0, 1)
        size = self.last.shape[axis]
        every = np.arange(size)
        shuffled = self.rng.integers(0, size, self.pick(1, 5, size))
        self.add(form.Take(self.pick(every[::-1], np.pad(every, 3, "reflect"), shuffled), axis))

    def affine(self):
        scale, shift = self.rng.normal(size=(2, self.last.channels))
        scale[0] *= self.pick(1, 1, 1, 100)
        self.add(form.Affine.of(self.last.channels, scale, shift, *self.bounds()))

    def activation(self):
        self.add(form.Activation(self.pick(*get_args(form.ActivationKind)), self.pick(0.01, 0.3, -1.0, 1.5)))

    def max(self):
        self.add(form.MaxPool(self.window(pool=True)))

    def average(self):
        self.add(form.AveragePool(self.window(pool=True), self.pick(False, True)))

    def _earlier(self, axes):
        """An earlier tensor that is as long as the last on these axes; it may be the last itself."""
        alike = [t for t in self.values if all(t.shape[axis] == self.last.shape[axis] for axis in axes)]
        return self.pick(*(t for t in alike if (t.quant is not None) == self.int8))

    def sum(self):
        self.add(form.Add(*self.bounds()), self.last, self._earlier((0, 1)))

    def shift(self):
        self.product(form.Add)

    def product(self, op=form.Mul):
        first, second = self.last, self._earlier((0, 1))
        kept = (range(self.pick(1, size)) for size in first.shape)
        self.add(op(*self.bounds()), first, self.add(form.Slice(*kept), second))

    def rescaled(self, tensor, quant):
        if tensor.quant == quant:
            return tensor
        node = form.apply(form.Affine.of(tensor.channels), [tensor], f"t{len(self.nodes)}", quant)
        self.nodes.append(node)
        self.values[node.output] = interpreter.evaluate(node, [self.values[tensor]])
        return node.output

    def concat(self):
        axis, first = self.pick(0, 0, 1), self.last
        second = self.rescaled(self._earlier((1 - axis,)), first.quant)
        self.add(form.Concat(axis), *self.pick((first, second), (second, first)))

    def pad(self):
        self.add(form.Pad(*((self.pick(0, 0, 1, 9), self.pick(0, 0, 2, 70)) for _ in range(2))))

    def slice(self):
        kept = (range(self.pick(0, size // 3), size, self.pick(1, 1, 2, 4, 9)) for size in self.last.shape)
        self.add(form.Slice(*kept))

    def reshape(self):
        size = self.last.size
        channels = self.pick(*(n for n in (1, 2, 3, 6, min(size, 999)) if size % n == 0))
        self.add(form.Reshape(channels, size // channels))

    def transpose(self):
        self.add(form.Transpose())

    def softmax(self):
        # A float exponential is not defined to the bit, so it has no place inside an exact int8 graph.
        if not self.int8:
            self.add(form.Softmax())


def random_graph(seed, int8, kinds=None):
    """(graph, inputs). `kinds` names the operators; by default they are random too."""
    rng = np.random.default_rng(seed)
    builder = Builder(rng, int8, (int(rng.choice(CHANNELS)), int(rng.choice(LENGTHS))))
    for kind in kinds or rng.choice(KINDS.split(), rng.integers(1, 7)):
        if builder.last.size < 200_000 and builder.last.channels < 1000:
            getattr(builder, "sum" if kind == "add" else kind)()
    return builder.finish(), builder.inputs


def graphs(int8, kinds=None):
    kinds = st.lists(st.sampled_from(kinds or KINDS.split()), min_size=1, max_size=6)
    return st.builds(random_graph, st.integers(0, 2**32), st.just(int8), kinds)


def assert_same(found, expected, exact):
    if exact:
        np.testing.assert_array_equal(found, expected)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5 * max(np.abs(expected).max(), 1))
