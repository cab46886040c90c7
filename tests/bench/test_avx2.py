import subprocess
import sys

import pytest

from tapedge.engine.compiler.target import host

SCRIPT = """
import numpy as np, tapedge
from tapedge.engine.compiler.target import host
from tapedge_bench.engine.avx2 import held_to_avx2

with held_to_avx2():
    print(host().vector_bytes, host().has("avxvnni"), host().has("fma"))
    x = np.random.default_rng(0).normal(0, 0.05, 2048)
    models = [tapedge.load_model("densenet_int8.tflite", backend) for backend in ("native", "litert")]
    print(len({model.logits(x).argmax() for model in models}))
"""


def test_a_process_that_is_held_to_avx2_sees_nothing_later_and_still_runs():
    if not host().has("avx2"):
        pytest.skip("this CPU has no AVX2")
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    if "cannot trap cpuid" in done.stderr:
        pytest.skip("this machine cannot trap cpuid")
    assert done.stdout == "32 False True\n1\n", done.stderr
