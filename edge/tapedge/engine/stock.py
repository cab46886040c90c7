"""The LiteRT and ONNX Runtime back ends: one thread each, with no more Python round a call than it needs."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from tapedge.arrays import Array, Floats
from tapedge.errors import ModelError
from tapedge.graph.formats.listing import Ends, Port

Run = Callable[[Array], Floats]
_STDERR, _HUSH = 2, Lock()


def open_litert(content: bytes, ends: Ends) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    with _hushed():
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    target = interpreter.get_output_details()[ends.output_index]["index"]
    feed, lock = _feeder(ends), Lock()

    def run(x: Array) -> Floats:
        fed = feed(x)
        with lock:
            if ends.stateful:
                interpreter.reset_all_variables()
            interpreter.set_tensor(source, fed)
            interpreter.invoke()
            return _real(interpreter.get_tensor(target), ends.output)

    return run


def open_onnxruntime(content: bytes, ends: Ends) -> Run:
    session = _onnxruntime_session(content)
    source = session.get_inputs()[0].name
    targets = [session.get_outputs()[ends.output_index].name]
    feed = _feeder(ends)
    return lambda x: _real(session.run(targets, {source: feed(x)})[0], ends.output)


OPENERS = {"litert": open_litert, "onnxruntime": open_onnxruntime}


def _onnxruntime_session(content: bytes) -> Any:
    """On x86 without VNNI its products with signed int8 weights saturate, so there they are made unsigned."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    start = partial(
        onnxruntime.InferenceSession, content, options, ["CPUExecutionProvider"], enable_fallback=False
    )
    if __cpu_features__["SSE2"] and not __cpu_features__["AVX512VNNI"]:  # Elsewhere it would only cost time.
        options.add_session_config_entry("session.x64quantprecision", "1")
        with suppress(onnxruntime.capi.onnxruntime_pybind11_state.Fail):
            return start()
        # It cannot convert weights that two layers share. In float, they do not saturate either.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return start()


@contextmanager
def _hushed() -> Iterator[None]:
    """LiteRT announces XNNPACK on stderr, from C++ and with no switch. Its errors come as exceptions."""
    with _HUSH, ExitStack() as undo:
        with suppress(OSError), Path(os.devnull).open("wb") as null:
            undo.callback(os.close, kept := os.dup(_STDERR))
            undo.callback(os.dup2, kept, _STDERR)
            os.dup2(null.fileno(), _STDERR)
        yield


def _feeder(ends: Ends) -> Callable[[Array], Array]:
    """Turns real values of any shape into the file's input."""
    shape, port, size = ends.input_shape, ends.input, prod(ends.input_shape)
    dtype = np.dtype(port.dtype)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None

    def feed(x: Array) -> Array:
        values = np.asarray(x, np.float32)
        if values.size != size:
            raise ModelError(f"The model takes {size:,} values, and was given {values.size:,}.")
        if limits:
            steps = np.rint(values / np.float32(port.scale)) + port.zero_point
            values = np.fmin(np.fmax(steps, limits.min), limits.max)
        return np.ascontiguousarray(values, dtype).reshape(shape)

    return feed


def _real(stored: Array, port: Port) -> Floats:
    values = stored.astype(np.float32, copy=False).ravel()
    return values if stored.dtype.kind == "f" else (values - port.zero_point) * np.float32(port.scale)
