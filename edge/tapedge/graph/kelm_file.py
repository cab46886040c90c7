"""Model files that hold fixed matrices in place of operators, and the graphs that those matrices mean.

They are every `.npz`, the `.onnx` of a KELM that takes features, and a network of release 0.1.0 with a head.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tapedge.card.file import stored_card_text
from tapedge.errors import ModelError, SettingsError
from tapedge.graph.blend import Blend
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Graph
from tapedge.graph.formats.npz import read_npz
from tapedge.graph.kelm import Kelm
from tapedge.graph.modelfile import format_of, naming, read_model_bytes
from tapedge.migrations.kelm import Head, head_graph
from tapedge.taps.features import features_of
from tapedge.taps.tap import Framing

Hertz = Annotated[float, Field(gt=0, lt=1e8)]


class _Recipe(BaseModel):
    features: str = ""
    band_hz: tuple[Hertz, Hertz] | None = None


class _Layout(BaseModel):
    """What a card of any version says of how to feed the matrices."""

    model_config = ConfigDict(defer_build=True)

    kind: str = "taps"
    framing: Framing = Framing()
    recipe: dict[str, object] = {}
    head: Head | None = None

    @property
    def takes_features(self) -> bool:
        """Whether it is a KELM of images. A network of images says in its recipe how it is fed."""
        return self.kind == "images" and not self.recipe.get("network")


def holds_matrices(content: bytes) -> bool:
    """Whether it is such a file. No stock runtime takes one from a window to its scores."""
    if (kind := format_of(content)) == "npz":
        return True
    layout = _layout(content)
    fed = layout.takes_features or (layout.kind != "images" and "features" in layout.recipe)
    return bool(layout.head or (kind == "onnx" and fed))


def is_closed_form(content: bytes) -> bool:
    """Whether it is such a file, or the same kind of model written as operators, and so no network."""
    layout = _layout(content)
    return holds_matrices(content) or layout.takes_features or "heads" in layout.recipe


def holds_head(content: bytes) -> bool:
    """Whether the model is in the card, so that another card would lose it."""
    return _layout(content).head is not None


def stored_graph(content: bytes, network: Callable[[], Graph]) -> Graph:
    """From window to scores or, for images, from features to scores. `network` reads the file's operators."""
    layout = _layout(content)
    if layout.head:
        return head_graph(layout.head, layout.framing, network)
    model = matrices_in(content)
    if layout.takes_features or "features" not in layout.recipe:
        return build({"scores": model.expression(Expression.input(model.feature_count, 1))})
    try:
        recipe = _Recipe.model_validate(layout.recipe)
    except ValidationError as error:
        raise ModelError("its card does not say which features it takes") from error
    if recipe.band_hz and not recipe.band_hz[0] < recipe.band_hz[1] <= layout.framing.rate_hz / 2:
        raise ModelError(f"its card gives the band {recipe.band_hz}, which its sample rate cannot hold")
    window = Expression.input(1, layout.framing.length)
    features = features_of(window, layout.framing.rate_hz, recipe.features, recipe.band_hz)
    return build({"scores": model.expression(features)})


def matrices_in(content: bytes) -> Kelm | Blend:
    match format_of(content):
        case "npz":
            matrices = read_npz(content)[0]
            return Blend.of(matrices) if "linear" in matrices else Kelm.of(matrices)
        case "onnx":
            from tapedge.graph.formats.onnx import parse

            return Kelm.of(parse(content).constants)
    raise ModelError("it is a network, not a KELM")


def read_kelm(path: Path) -> Kelm:
    """The one KELM of a model of images."""
    content = read_model_bytes(path)
    with naming(path):
        if not isinstance(model := matrices_in(content), Kelm):
            raise ModelError("it is a model of taps, not a single KELM")
        return model


def _layout(content: bytes) -> _Layout:
    try:
        return _Layout.model_validate_json(stored_card_text(content) or b"{}")
    except (ValidationError, SettingsError) as error:
        raise ModelError("its card is damaged") from error
