"""`load_model`: a model file behind one interface, whichever back end runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import get_args

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.engine import Backend
from tapedge.errors import ModelError, SettingsError, UnsupportedError
from tapedge.graph.head import up_to_features
from tapedge.graph.modelfile import find_model, format_of, naming, read_model_bytes
from tapedge.graph.read import read_graph

BACKENDS = get_args(Backend)
OWN_RUNTIME = {"tflite": "litert", "onnx": "onnxruntime"}


@dataclass(eq=False)
class Model:
    """A network that is ready to run. Threads may share it.

    `logits(x)` takes `input_size` real values in any shape and gives the file's output as 1-D float32, which
    is probabilities if `ends_in_softmax` (a lone sigmoid counts). `reason` says why `backend` is in use.
    """

    path: Path
    content: bytes = field(repr=False)
    backend: str
    reason: str
    logits: Callable[[Array], Floats] = field(repr=False)
    input_size: int
    output_size: int
    ends_in_softmax: bool

    @cached_property
    def features(self) -> Callable[[Array], Floats]:
        """`features(x)` gives the input of the last dense layer. It is compiled on first use."""
        from tapedge.engine.native import load_program

        with naming(f"the features of {self.path}"):
            key = sha256(self.content).digest() + b"features"
            return load_program(key, lambda: up_to_features(read_graph(self.content))).run


def load_model(path: str | Path, backend: str = "auto") -> Model:
    """`auto` takes `native` when the compiler covers the network, else the file's own runtime."""
    if backend not in BACKENDS:
        raise SettingsError(f"There is no back end {backend!r}; choose one of {', '.join(BACKENDS)}.")
    path = find_model(path)
    content = read_model_bytes(path)
    with naming(path):
        reason = "the compiler covers every operator"
        if backend not in ("auto", "native"):
            if not _holds_matrices(content):
                return _stock(path, content, backend, "it was asked for")
            reason = f"it holds fixed matrices, which {backend} does not score"
        try:
            return _native(path, content, reason)
        except UnsupportedError as error:
            if backend == "native":
                raise
            reason = f"native does not cover it: {error}"
        if _holds_matrices(content):
            return _interpreted(path, content, reason)
        return _stock(path, content, OWN_RUNTIME[format_of(content)], reason)


def _native(path: Path, content: bytes, reason: str) -> Model:
    from tapedge.engine.native import load_program

    program = load_program(sha256(content).digest(), lambda: read_graph(content))
    sizes = prod(program.input_shape), program.output_size
    return Model(path, content, "native", reason, program.run, *sizes, program.ends_in_softmax)


def _holds_matrices(content: bytes) -> bool:
    from tapedge.graph.kelm_file import holds_matrices  # A warm native start does without it.

    return holds_matrices(content)


def _interpreted(path: Path, content: bytes, reason: str) -> Model:
    from tapedge.graph.interpreter import run

    graph = read_graph(content)

    def logits(x: Array) -> Floats:
        if np.size(x) != graph.input.size:
            raise ModelError(f"The model takes {graph.input.size:,} values, and was given {np.size(x):,}.")
        return run(graph, x).ravel()

    return Model(path, content, "numpy", reason, logits, graph.input.size, graph.output.size, False)


def _stock(path: Path, content: bytes, backend: str, reason: str) -> Model:
    from tapedge.engine.stock import OPENERS
    from tapedge.engine.trial import tried

    own = OWN_RUNTIME.get(format_of(content), backend)
    if backend != own and backend in OWN_RUNTIME.values():
        raise UnsupportedError(f"{backend} does not read its format; use native or {own}")
    ends = tried(backend, content)
    run = OPENERS[backend](content, ends)
    outputs = len(run(np.zeros(ends.input_shape)))
    probabilities = ends.head == "softmax" or (ends.head == "sigmoid" and outputs == 1)
    return Model(path, content, backend, reason, run, prod(ends.input_shape), outputs, probabilities)
