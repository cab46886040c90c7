"""The live page of a run, in a process that has no pins and cannot hold up the run's interpreter."""

import os
import runpy
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tapedge.errors import RigError


@contextmanager
def serve_page(log: Path, host: str, port: int) -> Iterator[str]:
    """Gives the line that tells its address. The terminal's signals reach only the run."""
    words = ["serve", f"--host={host}", f"--port={port}", "--", str(log)]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as server:
        assert server.stdout
        if not (address := server.stdout.readline()):
            raise RigError("The page did not start, for the reason above.")
        yield address.rstrip()


def _end_with_the_run() -> None:
    """However the run ends, its end of this pipe is closed."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    runpy.run_module("tapedge", run_name="__main__")
