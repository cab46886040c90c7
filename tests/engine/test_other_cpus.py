"""Every multiply step that the compiler can choose, on an emulated CPU that has no more than it needs."""

import subprocess

import numpy as np
import pytest

from support.random_graphs import ALL_KINDS, assert_same, random_graph
from tapedge.engine.compiler.target import PI_CORES, X86, Target
from tapedge.engine.native import compile_graph
from tapedge.graph import interpreter
from tapedge.graph.modelfile import find_model
from tapedge.graph.read import read_graph
from tapedge_bench.engine.emulation import TOOLS, run_emulated

CPUS = PI_CORES | {
    "Haswell": Target(X86, "haswell", ("+avx2", "+fma", "+ssse3")),
    "Nehalem": Target(X86, "nehalem", ("+ssse3",)),
}


@pytest.fixture
def emulate(need, tmp_path):
    for tool in TOOLS:
        need(tool)

    def run(graph, inputs, cpu, compiled_for=None):
        return run_emulated(graph, inputs, CPUS[compiled_for or cpu], tmp_path, ["-cpu", cpu])

    return run


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("int8", [True, False])
def test_random_graphs_match_the_interpreter(emulate, cpu, int8):
    for seed, kind in enumerate(dict.fromkeys(ALL_KINDS), 100 * list(CPUS).index(cpu)):
        graph, inputs = random_graph(seed, int8, ["affine", kind, "conv"])
        assert_same(emulate(graph, inputs, cpu), interpreter.run(graph, inputs), exact=int8)


@pytest.mark.parametrize("cpu", PI_CORES)
def test_the_bundled_densenet_gives_the_same_bits_on_every_pi(emulate, cpu):
    graph = read_graph(find_model("densenet_int8.tflite"))
    inputs = np.random.default_rng(0).normal(0, 0.05, (4, graph.input.size)).astype(np.float32)
    here = np.stack(list(map(compile_graph(graph).run, inputs)))
    assert len(np.unique(here)) > 4
    assert_same(emulate(graph, inputs, cpu), here, exact=True)


@pytest.mark.parametrize("cpu", PI_CORES)
@pytest.mark.parametrize("name", ["stock-int8.tflite", "stock-int8.onnx"])
def test_the_papers_densenet_gives_the_same_bits_on_every_pi(emulate, shared, cpu, name):
    folder = shared / "models/paper-densenet"
    graph, inputs = read_graph(folder / name), np.load(folder / "probes.npz")["taps"][:3]
    assert_same(emulate(graph, inputs, cpu), interpreter.run(graph, inputs), exact=True)


def test_the_emulator_notices_an_instruction_that_the_core_lacks(emulate):
    graph, inputs = random_graph(1, True, ["conv"] * 4)
    with pytest.raises(subprocess.CalledProcessError, match="SIGILL"):
        emulate(graph, inputs, "cortex-a72", compiled_for="cortex-a76")
