"""Release 0.1.0 could keep a KELM in a network's card, as a head that scored in the network's place."""

from collections.abc import Callable

from tapedge.card.stored import Matrix, Part
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Graph
from tapedge.graph.head import up_to_features
from tapedge.graph.kelm import Kelm
from tapedge.taps.features import features_of
from tapedge.taps.tap import Framing


class Head(Part):
    """features: families of tap features, or `network` for the input of the network's last layer."""

    features: str
    matrices: dict[str, Matrix]


def head_graph(head: Head, framing: Framing, network: Callable[[], Graph]) -> Graph:
    """From window to scores. The network is read only if the head takes its features."""
    window = Expression.input(1, framing.length)
    if head.features == "network":
        features = window.call(up_to_features(network()))
    else:
        features = features_of(window, framing.rate_hz, head.features)
    return build({"scores": Kelm.of(head.matrices).expression(features)})
