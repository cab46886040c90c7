import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from llvmlite import ir

from support.compiled import check, without
from support.random_graphs import ALL_KINDS, Builder, graphs, random_graph
from tapedge.engine.compiler.build import build, write_kernel
from tapedge.engine.compiler.code import F32, Code
from tapedge.engine.compiler.jit import machine_code
from tapedge.engine.compiler.lower import lower
from tapedge.engine.compiler.target import host
from tapedge.engine.native import Program, compile_graph, load_graph, load_program
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import form, interpreter
from tapedge.graph.builder import Expression
from tapedge.graph.builder import build as graph_of
from tapedge.graph.form import Graph, Quant, Tensor, Window


@settings(max_examples=150)
@given(graphs(True, ALL_KINDS))
def test_int8_graphs_equal_the_interpreter(case):
    check(*case)


@settings(max_examples=60)
@given(graphs(False, ALL_KINDS))
def test_float_graphs_match_the_interpreter(case):
    check(*case)


@pytest.mark.parametrize("features", [("avx512v", "avxvnni"), ("avx512",), ("avx512", "avxvnni")])
def test_with_fewer_of_this_cpus_features(features):
    for seed in range(10):
        check(*random_graph(seed, True, ["affine", "conv", "activation", "depthwise"]), without(*features))


def test_the_random_graphs_are_not_mostly_clamped():
    outputs = [interpreter.run(*random_graph(seed, True)) for seed in range(40)]
    assert np.mean([np.mean((y > y.min()) & (y < y.max())) for y in outputs]) > 0.5


def test_the_guard_pages_stop_a_stray_read():
    script = "import ctypes, tapedge_bench.engine.guarded as g; a = g.guarded(8, True); "
    script += "ctypes.string_at(a.ctypes.data + 1, 8)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode < 0


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize(
    "window", [Window(3, pad=(1, 1)), Window(3, dilation=700, pad=(1400, 0)), Window(80, 16, pad=(5, 9))]
)
def test_a_long_window_is_convolved_block_by_block(int8, window):
    builder = Builder(np.random.default_rng(0), int8, (19, 9001))
    builder.affine()
    builder.conv(7, 1, window)
    check(builder.finish(), builder.inputs)


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 1), (1, 2), (2, 3)])
def test_every_width_up_to_two_words(int8, groups, stride, dilation):
    builder = Builder(np.random.default_rng(stride), int8, (3, 90))
    source, rows = builder.last, []
    for width in range(1, 10):
        builder.last = source
        builder.conv(1, groups, Window(width, stride, dilation, (width // 2, 0)))
        rows.append(builder.add(form.Reshape(1, builder.last.size)))
    builder.add(form.Concat(1), *(builder.rescaled(row, rows[0].quant) for row in rows))
    check(builder.finish(), builder.inputs)


@pytest.mark.parametrize("kind", get_args(form.ActivationKind))
def test_a_float_activation_holds_over_its_whole_range_and_keeps_nan(kind):
    values = np.geomspace(1e-6, 1e12, 2000)
    inputs = np.concatenate([values, -values, [0, np.nan]]).astype(np.float32)
    x = Tensor("x", 1, len(inputs))
    node = form.apply(form.Activation(kind, 0.3), [x], "y")
    graph = Graph(x, (node,), node.output)
    np.testing.assert_allclose(
        compile_graph(graph).run(inputs), interpreter.run(graph, inputs)[0], 2e-6, 1e-6
    )


@pytest.mark.parametrize("kind", get_args(form.FunctionKind))
def test_a_function_holds_over_all_floats(kind):
    values = np.concatenate([np.geomspace(1e-44, 3e38, 3000), np.linspace(0.5, 90, 3000), [0, np.inf]])
    inputs = np.concatenate([values, -values, [np.nan]]).astype(np.float32)
    graph = graph_of(Expression.input(1, len(inputs)).then(form.Function(kind)))
    found, expected = compile_graph(graph).run(inputs), interpreter.run(graph, inputs)[0]
    np.testing.assert_allclose(found, expected, 1e-6, 1e-37)


@pytest.mark.parametrize("size", [2, 4, 8, 16, 32, 128, 256, 8192])
@pytest.mark.parametrize("features", [(), ("avx512",)])
def test_spectra_of_every_kind_of_size(size, features):
    rng = np.random.default_rng(size)
    graph = graph_of(Expression.input(1, 3 * size + 50).spectrum(rng.random(size), size // 3 + 1))
    check(graph, rng.normal(size=(2, graph.input.size)).astype(np.float32), without(*features))


def test_a_spectrum_keeps_faint_bins_beside_a_loud_one():
    time = np.arange(2048)
    x = np.float32(np.sin(time * 2 * np.pi * 100 / 2048) + 1e-4 * np.sin(time * 2 * np.pi * 700 / 2048))
    power = compile_graph(graph_of(Expression.input(1, 2048).spectrum(np.ones(2048)))).run(x)
    np.testing.assert_allclose(power[[100, 700]], [1024**2, 0.1024**2], 2e-3)
    assert np.delete(power, [100, 700]).max() < 1e-7


def test_several_outputs_come_end_to_end_and_over_a_batch():
    x = Expression.input(3, 40)
    graph = graph_of({"means": x.mean(1), "input": x, "turned": x.T.exp(), "again": x.mean(1)})
    inputs, program = np.random.default_rng(0).normal(size=(4, 3, 40)), compile_graph(graph)
    assert program.places == graph.places
    np.testing.assert_allclose(program.run_batch(inputs), interpreter.run(graph, inputs), 1e-5, 1e-6)
    assert program.run_batch(inputs[:0]).shape == (0, 246)


@pytest.mark.parametrize("frames", [1, 37])
def test_a_filterbank_costs_only_its_bands(frames):
    bands = np.float32(np.arange(4000) // 25 == np.arange(160)[:, None])
    bands[32:96] = 0
    graph = graph_of(bands @ Expression.input(4000, frames))
    assert len(build(graph, host()).constants) < bands.nbytes / 5
    check(graph, np.random.default_rng(0).normal(size=(2, 4000, frames)).astype(np.float32))


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (7, 33), (900, 3), (9, 1), (1000, 1)])
@pytest.mark.parametrize("spread", [1e-3, 1, 300])
def test_log_softmax(shape, spread):
    builder = Builder(np.random.default_rng(0), False, shape)
    builder.add(form.LogSoftmax())
    check(builder.finish(), builder.inputs * np.float32(spread))


@pytest.mark.parametrize("weight", [-64, 64, 65, -128, 127, -255, 255])
def test_extreme_products_do_not_saturate(weight):
    x = Tensor("x", 64, 40)
    first = form.apply(form.Affine.of(64), [x], "q", Quant(1, 0))
    weights, scales = np.full((2, 64, 3), weight, np.int16), np.full(2, 2e-5, np.float32)
    conv = form.apply(
        form.Conv(weights, np.zeros(2, np.int32), Window(3), 1, scales), [first.output], "c", Quant(1, 0)
    )
    last = form.apply(form.Affine.of(2), [conv.output], "y")
    graph, inputs = Graph(x, (first, conv, last), last.output), np.full((2, 64, 40), [[[127]], [[-128]]], "f")
    assert interpreter.run(graph, inputs)[0, 0] == round(127 * weight * 192 * 2e-5)
    check(graph, inputs)
    check(graph, inputs, without("avx512v", "avxvnni"))


def test_ties_and_non_finite_inputs_quantise_as_in_the_interpreter():
    inputs = np.array([[0.5, 1.5, 2.5, -0.5, -1.5, 1e30, np.inf, -np.inf, np.nan]], np.float32)
    x = Tensor("x", 1, 9)
    first = form.apply(form.Affine.of(1), [x], "q", Quant(1, 0))
    last = form.apply(form.Affine.of(1), [first.output], "y")
    graph = Graph(x, (first, last), last.output)
    assert compile_graph(graph).run(inputs).tolist() == [0, 2, 2, 0, -2, 127, 127, -128, -128]
    check(graph, inputs)


def test_nan_comes_out_of_a_float_network_and_leaves_no_trace():
    builder = Builder(np.random.default_rng(0), False, (3, 50))
    builder.add(form.Affine.of(3, low=0, high=6))
    builder.conv(5, 1, Window(3, pad=(1, 1)))
    program, inputs = compile_graph(builder.finish()), builder.inputs
    before = program.run(inputs[0])
    assert np.isnan(program.run(inputs[0] * np.nan)).any()
    np.testing.assert_array_equal(program.run(inputs[0]), before)


def test_an_input_may_have_any_shape_order_and_number_type():
    graph, inputs = random_graph(3, True)
    x, program = inputs[0], compile_graph(graph)
    shapes = x.ravel(), x[None, ..., None], np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1]
    types = x.astype(float), x.astype(">f4"), x.tolist(), np.ma.array(x), pickle.loads(pickle.dumps(x))
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1)
    assert min(x.shape) > 1
    for form_of_x in (x, *shapes, *types, memoryview(x), unaligned):
        program.run(inputs[1])
        np.testing.assert_array_equal(program.run(form_of_x), interpreter.run(graph, x)[0])


def test_an_input_of_the_wrong_size_is_refused():
    graph, inputs = random_graph(3, True)
    program = compile_graph(graph)
    for x in (inputs[0].ravel()[:-1], inputs[:2], inputs[:0], np.array(1, np.float32)):
        with pytest.raises(ModelError, match=f"was given {x.size:,}"):
            program.run(x)


def test_a_call_keeps_no_reference_and_a_program_can_be_collected():
    graph, inputs = random_graph(3, True)
    binary, x = build(graph, host()), inputs[0]
    for _ in range(20):
        program = Program(binary)
        program.cycle, before = program, sys.getrefcount(x)
        result, gone = program.run(x), weakref.ref(program)
        del program
        gc.collect(0)
        assert sys.getrefcount(x) == before
    gc.collect()
    assert gone() is None
    np.testing.assert_array_equal(result, interpreter.run(graph, x)[0])


def test_a_network_past_the_memory_limit_is_refused():
    x = Tensor("x", 1, 1 << 26)
    nodes = [form.apply(form.Affine.of(1, scale), [x], "y") for scale in range(2, 8)]
    nodes += [form.apply(form.MaxPool(Window(x.length)), [node.output], "z") for node in nodes]
    with pytest.raises(UnsupportedError, match="working memory"):
        compile_graph(Graph(x, tuple(nodes), nodes[-1].output))


def test_threads_share_a_program():
    builder = Builder(np.random.default_rng(0), True, (16, 2000))
    builder.conv(32, 1, Window(5))
    program = compile_graph(graph := builder.finish())
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(program.run, np.tile(builder.inputs, (40, 1, 1))))
    np.testing.assert_array_equal(found, np.tile(interpreter.run(graph, builder.inputs), (40, 1)))


def test_the_generated_code_is_the_same_each_time():
    plans = [lower(random_graph(5, True)[0], host()).plan for _ in range(2)]
    texts = {tuple(str(write_kernel(host(), *both)) for both in plan.kernels().items()) for plan in plans}
    assert len(texts) == 1


def test_code_that_would_call_a_library_is_refused():
    module = ir.Module()
    code = Code(module, host(), "sine", pointers=1)
    code.arguments[0].store(code.arguments[0].load(F32).intrinsic("sin"))
    code.finish()
    with pytest.raises(UnsupportedError, match="sinf"):
        machine_code(module, host())


def test_a_warm_start_does_not_load_llvm():
    script = "import sys, tapedge; tapedge.load_model('densenet_int8.tflite'); "
    script += "print('llvmlite.binding' in sys.modules)"
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1] == "False\n"


class TestCache:
    @pytest.fixture(autouse=True)
    def private_cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        self.folder = tmp_path / "cache/tapedge/compiled"

    def compiles(self, seed=1):
        """Whether loading had to read the graph. The program must be right either way."""
        (graph, inputs), reads = random_graph(seed, True), []
        program = load_program(bytes([seed]), lambda: reads.append(1) or graph)
        np.testing.assert_array_equal(program.run(inputs[0]), interpreter.run(graph, inputs)[0])
        return bool(reads)

    def test_each_key_compiles_once(self):
        assert [self.compiles(seed) for seed in (1, 1, 2, 1, 2)] == [True, False, True, False, False]

    def test_a_new_process_compiles_no_kernel_for_a_graph_with_other_weights(self, monkeypatch):
        def network(seed):
            rng = np.random.default_rng(seed)
            return graph_of(Expression.input(4, 50).conv(rng.normal(size=(8, 4, 3))).tanh().mean(1))

        script = (
            "import pickle, sys, tapedge.engine.native as n; n.compile_graph(pickle.load(sys.stdin.buffer))"
        )
        subprocess.run([sys.executable, "-c", script], input=pickle.dumps(network(0)), check=True)
        monkeypatch.delattr("tapedge.engine.compiler.jit.compile_piece")
        check(network(1), np.random.default_rng(2).normal(size=(2, 4, 50)).astype(np.float32))

    def test_a_graph_is_kept_by_its_content(self):
        for gain, hop in [(1, 4), (2, 4), (1, 5), (1, 4)]:
            graph = graph_of(Expression.input(1, 13).spectrum(np.full(8, gain), hop))
            x = np.arange(13, dtype=np.float32)
            np.testing.assert_allclose(load_graph(graph).run(x), interpreter.run(graph, x)[0], 1e-5)
        assert len(list(self.folder.iterdir())) == 3

    @pytest.mark.parametrize(
        "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:900] + bytes(99) + b[999:]]
    )
    def test_a_damaged_entry_is_rebuilt(self, damage):
        self.compiles()
        (entry,) = self.folder.iterdir()
        entry.write_bytes(damage(entry.read_bytes()))
        assert [self.compiles(), self.compiles()] == [True, False]

    def test_another_version_does_not_use_the_entry(self, monkeypatch):
        self.compiles()
        monkeypatch.setattr("tapedge.engine.cache._version", lambda: b"next")
        assert self.compiles()

    def test_an_unwritable_cache_is_no_error(self, tmp_path):
        (tmp_path / "cache").write_text("a file where the folder should be")
        assert [self.compiles(), self.compiles()] == [True, True]

    def test_old_entries_make_room(self, monkeypatch):
        monkeypatch.setattr("tapedge.engine.cache.MAX_ENTRIES", 2)
        for seed in range(4):
            self.compiles(seed)
        assert len(list(self.folder.iterdir())) == 2
