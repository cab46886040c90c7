"""Compiled code against the interpreter."""

from dataclasses import replace
from functools import partial

import numpy as np

from support.random_graphs import assert_same
from tapedge.engine.compiler.build import build
from tapedge.engine.compiler.target import host
from tapedge.engine.native import Program
from tapedge.graph import interpreter
from tapedge_bench.engine.guarded import guarded


def check(graph, inputs, target=None):
    """Compare with the interpreter, in memory that starts as NaN, with a guard page at each end in turn."""
    binary, expected = build(graph, target or host()), interpreter.run(graph, inputs)
    for at_end in (True, False):
        program = Program(binary, partial(guarded, at_end=at_end))
        exact = any(node.output.quant for node in graph.nodes)
        assert_same(np.stack([program.run(x) for x in inputs]), expected, exact)


def without(*prefixes):
    """This CPU, less the features whose names begin so."""
    features = (f"-{name[1:]}" if name[1:].startswith(prefixes) else name for name in host().features)
    return replace(host(), features=tuple(features))
