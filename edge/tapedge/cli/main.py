"""The `tapedge` program: gathers the commands that the packages register, and words their errors."""

import os
import sys
import traceback
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from tapedge.errors import TapedgeError
from tapedge.extras import EXTRA_OF_MODULE, how_to_install
from tapedge.terminal import say, say_once

USAGE_STATUS = 2  # Typer's, for an option that it cannot parse


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("tapedge"))
        raise typer.Exit


def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")] = False,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tap a panel and judge it sound or defective; train and export the models that do so."""


def build_app(command: str | None = None) -> typer.Typer:
    """The program with just `command` if that is one, else with all commands."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    registered = entry_points(group="tapedge.commands")
    for entry in [entry for entry in registered if entry.name == command] or registered:
        function = entry.load()
        app.command(entry.name, short_help=(function.__doc__ or "").partition("\n")[0])(function)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    words = [word for word in arguments if word != "--debug"]
    service = words[:1] == ["run"] and os.environ.get("NOTIFY_SOCKET")
    say_once.cache_clear()
    try:
        build_app(words[0] if words else None)(words, prog_name="tapedge")
    except SystemExit as error:
        if service and error.code == USAGE_STATUS:
            _halt_service(error, words)
        raise
    except Exception as error:
        sentence = None if "--debug" in arguments else _sentence_for(error)
        if not (sentence or service):
            raise
        say(f"error: {sentence}" if sentence else traceback.format_exc())
        if service:
            _halt_service(error, words)
        sys.exit(1)


def _sentence_for(error: Exception) -> str | None:
    """None for a bug."""
    if isinstance(error, ModuleNotFoundError) and error.name in EXTRA_OF_MODULE:
        return f"This needs {error.name}. {how_to_install(error.name)}"
    return str(error) if isinstance(error, TapedgeError | OSError) else None


def _halt_service(error: BaseException, words: list[str]) -> None:
    from tapedge.tasks.service import show_failure

    sys.exit(show_failure(error, words))
