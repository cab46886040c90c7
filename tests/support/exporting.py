"""Small networks to export, and the runtimes that the files must run in."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from support.skipping import lacking
from tapedge.graph import form
from tapedge.graph.form import Graph, Tensor, Window


class Net:
    """`net(op)` appends an operator to the last tensor; `net(op, a, b)` names its inputs."""

    def __init__(self, channels, length):
        self.input = self.last = Tensor("tap", channels, length)
        self.nodes, self.rng = [], np.random.default_rng(0)

    def __call__(self, op, *inputs, name=None):
        self.nodes.append(form.apply(op, inputs or [self.last], name or f"layer{len(self.nodes)}"))
        self.last = self.nodes[-1].output
        return self.last

    def conv(self, outputs, width, gains=1.0, pad=True, **bounds):
        weights = self.rng.normal(size=(outputs, self.last.channels, width)) / np.sqrt(
            self.last.channels * width
        )
        bias, gains = self.rng.normal(0, 0.1, outputs), np.full(outputs, gains)
        window = Window(width, pad=(width // 2 * pad,) * 2)
        return self(
            form.Conv(np.float32(weights * gains[:, None, None]), np.float32(bias * gains), window, **bounds)
        )

    def norm(self, gains=1.0):
        """Batch norm and ReLU, which undoes `gains`."""
        count = self.last.channels
        scale = self.rng.uniform(0.5, 2, count) * self.rng.choice([1, 1, -1], count) / gains
        return self(form.Affine.of(count, scale, self.rng.normal(0, 0.3, count), low=0))

    def head(self, classes=4):
        self(form.AveragePool(Window(self.last.length)))
        self.conv(classes, 1)
        return self.graph

    @property
    def graph(self):
        return Graph(self.input, tuple(self.nodes), self.last)


def writable(graph):
    """A random graph less what a writer refuses: weights with a zero point, and what TFLite lacks."""

    def changed(op):
        match op:
            case form.Conv() if op.weight_scales is not None:
                return replace(op, weights=op.weights.clip(-127, 127))
            case form.Activation("erf" | "elu"):
                return form.Activation("elu")
        return op

    return replace(graph, nodes=tuple(replace(node, op=changed(node.op)) for node in graph.nodes))


def without_xnnpack(content, inputs):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    run = Interpreter(model_content=content, experimental_op_resolver_type=plain).get_signature_runner()
    shape = run.get_input_details()["input"]["shape"]
    return np.array([run(input=x.reshape(shape))["output"].ravel() for x in inputs])


def in_tflite_runtime(folder, cases):
    """The answers of tflite-runtime 2.14, which needs NumPy 1, for a list of (content, inputs)."""
    if not (python := os.environ.get("TAPEDGE_TFLITE_RUNTIME_PYTHON")):
        lacking("TAPEDGE_TFLITE_RUNTIME_PYTHON is not set")
    return _in_other_python([python], folder, cases, "tflite")


def on_haswell(qemu, folder, cases):
    """ONNX Runtime's answers on an emulated CPU with AVX2 and no VNNI."""
    return _in_other_python([qemu, "-cpu", "Haswell", sys.executable], folder, cases, "onnx")


def _in_other_python(python, folder, cases, suffix):
    for number, (content, inputs) in enumerate(cases):
        (folder / f"{number}.{suffix}").write_bytes(content)
        np.save(folder / f"{number}.npy", inputs)
    subprocess.run([*python, "-I", Path(__file__).with_name("other_python.py"), folder], check=True)
    return [np.load(folder / f"{number}.out.npy") for number in range(len(cases))]
