"""Which extra brings an optional module, and the line that installs it."""

import re
import shlex
import sys
from importlib.metadata import requires

EXTRA_OF_MODULE = {
    "torch": "train",
    "sklearn": "train",
    "skimage": "train",
    "cv2": "train",
    "pyaudio": "pi",
    "lgpio": "pi",
}
_FIRST = {"pi": "sudo apt install gcc python3-dev portaudio19-dev && "}


def how_to_install(module: str) -> str:
    """It needs no checkout, and names this Python, since `make demo` leaves its own off the PATH."""
    extra = EXTRA_OF_MODULE[module]
    condition = re.compile(rf"(; | and )extra == .{extra}.$")
    packages = [condition.sub("", line) for line in requires("tapedge") or () if condition.search(line)]
    command = _FIRST.get(extra, "") + shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return f"To install tapedge[{extra}], run: {command}"
