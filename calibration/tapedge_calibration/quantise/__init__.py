"""The quantiser: a float graph and some taps in, an int8 graph out.

`precision` says what stays in float, `ranges` measures each channel, `encoding` chooses how it is stored, and
`weights` fits each layer in turn. `conversion` runs those steps.
"""

from tapedge.arrays import Array
from tapedge.graph.form import Graph
from tapedge_calibration.quantise.conversion import Conversion


def quantise(graph: Graph, inputs: Array) -> Graph:
    """`inputs` is (taps, input values), ready to feed. Of a large set only a sample is used."""
    return Conversion(graph, inputs).graph
