"""For each kind of file: small sound ones to start from, and what the product does with one."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from tapedge.engine.compiler.build import build
from tapedge.engine.compiler.target import host
from tapedge.engine.kelm import Kelm
from tapedge.engine.kelm_file import read_kelm
from tapedge.engine.model import load_model
from tapedge.engine.native import Program
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import interpreter
from tapedge.graph.card import Card, Gate, Head, Thresholds
from tapedge.graph.card_file import read_card, with_card
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.read import read_graph
from tapedge.taps.table import read_table
from tapedge_bench.engine.guarded import guarded
from tapedge_bench.fuzz import damage
from tapedge_training.authors.checkpoint import read_checkpoint
from tapedge_training.authors.data import recordings

MAX_COMPARED_VALUES = 1 << 20

Check = Callable[[Path, bool], str]
"""Reads a file, and goes on to the costly steps if told to. It says how far the file got."""


@dataclass(frozen=True)
class Target:
    """`share` is how many cases of a hundred it gets."""

    suffix: str
    share: int
    seeds: list[bytes]
    damage: Callable[[bytes, Random], bytes]
    check: Check


def targets(models: Path) -> dict[str, Target]:
    """`models` is a folder of small networks."""
    rng = np.random.default_rng(0)
    kelm = Kelm(*(rng.normal(size=shape) for shape in ((3,), (3, 2), (4, 2), (4, 2))))
    card = Card(
        classes=("sound", "void"),
        sound=("sound",),
        head=Head(features="network", matrices=kelm.matrices()),
        thresholds=Thresholds(pass_margin=1, defect_margin=0),
        gate=Gate(mean=kelm.mean, whitening=kelm.projection),
    )

    def networks(suffix: str) -> list[bytes]:
        found = [path.read_bytes() for path in sorted(models.glob(f"*{suffix}"))]
        return [*found, with_card(found[0], card)]

    table = "file,label,specimen,x_mm,y_mm\ncase.csv,sound,a,1.5,2\n./CASE.csv,void,b,,\n"
    tables = [table.encode(), f"Job 7\n\n{table}".replace(",", ";").replace("\n", "\r\n").encode("utf-16")]
    taps = {"gfrp": {1: [{"xy": (n, 2.5), "data": rng.normal(size=8), "label": n} for n in (0, 3)]}}
    return {
        "tflite": Target(".tflite", 22, networks(".tflite"), damage.flatbuffer, _network),
        "onnx": Target(".onnx", 22, networks(".onnx"), damage.protobuf, _network),
        "npz": Target(".npz", 12, [npz_bytes(kelm.matrices(), card.to_json())], damage.zip_member, _kelm),
        "card": Target(".json", 12, [card.to_json()], damage.json_value, _card),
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
    if not thoroughly:
        return "read"
    x = np.random.default_rng(0).standard_normal(graph.input.size, np.float32)
    binary = build(graph, host())
    answers = [Program(binary, partial(guarded, at_end=at_end)).run(x) for at_end in (True, False)]
    inner = graph.nodes[:-1]
    exact = (
        all(node.output.quant for node in inner) and sum(n.output.size for n in inner) < MAX_COMPARED_VALUES
    )
    if exact and inner:  # After int8 tensors, the last node can only dequantise.
        np.testing.assert_array_equal(answers, interpreter.run(graph, np.array([x, x])))
    return "compiled and run"


def _kelm(path: Path, _: bool) -> str:
    kelm = read_kelm(path)
    kelm.scores(np.ones(kelm.feature_count))
    read_card(path)
    return "read"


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
