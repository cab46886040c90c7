"""The `tapedge` process: how it meets signals and its output. These come before any slow import."""

import gc
import io
import os
import signal
import sys


def _stop(number: int, _frame: object) -> None:
    """Unwind, so that logs close and drafts go. A library may turn this into any error, so none is shown."""
    sys.excepthook = lambda *_: None
    sys.unraisablehook = lambda _: os._exit(128 + number)  # In a finaliser, Python would drop it and go on.
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def run() -> None:
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show is no error. A closed pipe is met in the command, not at exit.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    # Imports make many objects and little garbage. Searching them, now and at exit, slows each command.
    gc.set_threshold(10_000)
    from tapedge.cli.main import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
