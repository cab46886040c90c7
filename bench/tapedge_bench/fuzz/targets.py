"""For each kind of file: small sound ones to start from, and what the product does with one."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from tapedge.card.file import read_card, stored_card_text, with_card
from tapedge.card.form import Card, Check, Probe, Thresholds
from tapedge.engine.compiler.build import build as compiled
from tapedge.engine.compiler.target import host
from tapedge.engine.model import load_model
from tapedge.engine.native import Program
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import interpreter
from tapedge.graph.blend import Blend
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Graph
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.kelm import Kelm
from tapedge.graph.read import read_graph
from tapedge.taps.features import features_of
from tapedge.taps.table import read_table
from tapedge.taps.tap import Framing
from tapedge_bench.engine.guarded import guarded
from tapedge_bench.fuzz import damage
from tapedge_export.network import WRITERS
from tapedge_training.authors.checkpoint import read_checkpoint
from tapedge_training.authors.data import recordings

MAX_COMPARED_VALUES = 1 << 20

Trial = Callable[[Path, bool], str]
"""Reads a file, and goes on to the costly steps if told to. It says how far the file got."""


@dataclass(frozen=True)
class Target:
    """`share` is how many cases of a hundred it gets."""

    suffix: str
    share: int
    seeds: list[bytes]
    damage: Callable[[bytes, Random], bytes]
    check: Trial


def targets(models: Path, released: Path) -> dict[str, Target]:
    """`models` is a folder of small networks, and `released` one of models that earlier releases wrote."""
    rng = np.random.default_rng(0)
    kelm = Kelm(*(rng.normal(size=shape) for shape in ((3,), (3, 2), (4, 2), (4, 2))))
    card = Card(
        classes=("sound", "void"),
        sound=("sound",),
        framing=Framing(length=512),
        recipe={"features": "decay-2"},
        probes={"distance": Probe(features="bands", mean=kelm.mean, weights=kelm.projection)},
        checks=(Check(output="distance", high=3, reason="it is unlike the training taps"),),
        thresholds=Thresholds(green=(1, 0.5), red=0),
    )
    features = features_of(Expression.input(1, card.framing.length), card.framing.rate_hz, "decay-2")
    blend = Blend(rng.normal(size=(features.size, 2)), np.zeros(2), ((np.arange(3), kelm),))
    archives = [npz_bytes(blend.matrices(), card.to_json()), npz_bytes(kelm.matrices(), b"")]

    def old(suffix: str) -> list[bytes]:
        return [path.read_bytes() for path in sorted(released.rglob(f"*{suffix}"))]

    cards = [card.to_json(), *map(stored_card_text, old(".tflite"))]

    def networks(suffix: str) -> list[bytes]:
        found = [path.read_bytes() for path in sorted(models.glob(f"*{suffix}"))]
        return [*found, *old(suffix), with_card(WRITERS[suffix](build(blend.expression(features))), card)]

    table = "file,label,specimen,x_mm,y_mm\ncase.csv,sound,a,1.5,2\n./CASE.csv,void,b,,\n"
    tables = [table.encode(), f"Job 7\n\n{table}".replace(",", ";").replace("\n", "\r\n").encode("utf-16")]
    taps = {"gfrp": {1: [{"xy": (n, 2.5), "data": rng.normal(size=8), "label": n} for n in (0, 3)]}}
    return {
        "tflite": Target(".tflite", 22, networks(".tflite"), damage.flatbuffer, _network),
        "onnx": Target(".onnx", 22, networks(".onnx"), damage.protobuf, _network),
        "npz": Target(".npz", 12, archives + old(".npz"), damage.zip_member, _matrices),
        "card": Target(".json", 12, cards, damage.json_value, _card),
        "pickle": Target(".pkl", 12, [pickle.dumps(taps, n) for n in (2, 4, 5)], damage.any_bytes, _pickle),
        "checkpoint": Target(".pkl", 8, [_saved_module()], damage.zip_member, _checkpoint),
        "labels": Target(".csv", 12, tables, damage.any_bytes, _labels),
    }


def _saved_module() -> bytes:
    import torch

    saved = io.BytesIO()
    torch.manual_seed(0)
    torch.save(torch.nn.Sequential(torch.nn.Linear(2, 2)), saved)
    return saved.getvalue()


def _network(path: Path, thoroughly: bool) -> str:
    read_card(path)
    try:
        graph = read_graph(path)
    except UnsupportedError:
        if not thoroughly:
            raise
        try:
            model = load_model(path)
        except ModelError as error:
            return "crashed in its trial" if "crashes" in str(error) else "failed its trial"
        model.logits(np.ones(model.input_size))
        return "run by its runtime"
    return _compile_and_run(graph) if thoroughly else "read"


def _compile_and_run(graph: Graph) -> str:
    x = np.random.default_rng(0).standard_normal(graph.input.size, np.float32)
    binary = compiled(graph, host())
    answers = [Program(binary, partial(guarded, at_end=at_end)).run(x) for at_end in (True, False)]
    inner = graph.nodes[:-1]
    exact = (
        all(node.output.quant for node in inner) and sum(n.output.size for n in inner) < MAX_COMPARED_VALUES
    )
    if exact and inner:  # After int8 tensors, the last node can only dequantise.
        np.testing.assert_array_equal(answers, interpreter.run(graph, np.array([x, x])))
    return "compiled and run"


def _matrices(path: Path, thoroughly: bool) -> str:
    read_card(path)
    graph = read_graph(path)
    return _compile_and_run(graph) if thoroughly else "read"


def _card(path: Path, _: bool) -> str:
    Card.from_json(path.read_bytes()).describe()
    return "read"


def _pickle(path: Path, _: bool) -> str:
    list(recordings(path))
    return "read"


def _checkpoint(path: Path, _: bool) -> str:
    read_checkpoint(path)
    return "read"


def _labels(path: Path, _: bool) -> str:
    read_table(path)
    return "read"
