"""The HTML templates. All values are escaped."""

from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from tapedge.report import drawing


def _css(text: str) -> str:
    """For a string in a style sheet."""
    return "".join(f"\\{ord(letter):06x}" for letter in text)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tapedge.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.globals |= {"drawing": drawing, "version": version("tapedge")}
    environment.filters |= {"number": drawing.number, "percent": drawing.percent, "css": _css}
    return environment


def render(template: str, **values: object) -> str:
    """A file name that is not UTF-8 gets question marks."""
    return _environment().get_template(template).render(values).encode(errors="replace").decode()
