"""Tries a file in a process of its own before a stock runtime opens it in ours.

LiteRT and ONNX Runtime trust their input: a damaged file can crash them, hang them or take all the memory.
A file that passes is remembered, so each is tried once.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256

import numpy as np

from tapedge.engine.cache import remembered
from tapedge.engine.stock import OPENERS
from tapedge.errors import ModelError, TapedgeError
from tapedge.graph.formats.listing import Ends, Port
from tapedge.graph.read import read_listing

MAX_SECONDS = 60
MAX_MEMORY_BYTES = 4 << 30
_REFUSED = 3


def tried(backend: str, content: bytes) -> Ends:
    """The file's ends, once `backend` has been seen to run it."""
    return _from_json(
        remembered("tried", sha256(content).digest(), lambda: _in_child(backend, content).encode())
    )


def _in_child(backend: str, content: bytes) -> str:
    ends = json.dumps(asdict(read_listing(content).ends()))
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, backend, ends],
            input=content,
            capture_output=True,
            timeout=MAX_SECONDS,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ModelError(f"{backend} did not finish one run of it in {MAX_SECONDS} s") from None
    if child.returncode == _REFUSED:
        raise ModelError(f"{backend} refuses it ({child.stdout.decode(errors='replace').strip()})")
    if child.returncode < 0:
        raise ModelError(f"it crashes {backend}, so it is probably damaged; copy or export it again")
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TapedgeError(f"Cannot start {backend} ({cause[:200]}); install tapedge again.")
    return ends


def _from_json(text: str | bytes) -> Ends:
    fields = json.loads(text)
    ports = {name: Port(**fields[name]) for name in ("input", "output")}
    return Ends(**{**fields, **ports, "input_shape": tuple(fields["input_shape"])})


def _try(backend: str, ends: Ends) -> None:
    with suppress(ImportError, ValueError):  # Not every system has this limit, and a lower one stays.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        run = OPENERS[backend](sys.stdin.buffer.read(), ends)
        for level in (0, 1, 100):
            run(level * np.random.default_rng(0).standard_normal(ends.input_shape))
    except ImportError:
        raise
    except Exception as error:  # Each runtime has exceptions of its own.
        print(ascii(" ".join(str(error).split())[:200] or type(error).__name__)[1:-1])
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _try(sys.argv[1], _from_json(sys.argv[2]))
