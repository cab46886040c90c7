"""Small rules that make a graph cheaper to run without changing what it means.

A rule looks at a node and back at its inputs, and gives the tensor that replaces its output, or None. The
readers write every int8 operator as dequantise, float operator, quantise. `LOWERING` makes integer operators
of those and keeps each rounding. `FUSING` then joins operators; it keeps each saturation, and drops the
rounding between two that it joins, which is one source of error less.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tapedge.graph.draft import Draft
from tapedge.graph.form import (
    KEEPS_QUANT,
    Add,
    Affine,
    AveragePool,
    Concat,
    Conv,
    Function,
    Graph,
    MaxPool,
    Mul,
    Node,
    Reshape,
    Slice,
    Spectrum,
    Take,
    Tensor,
    Transpose,
)
from tapedge.graph.rewrite import activations, affines, folding, moves, spectra

Rule = Callable[[Draft, Node], Tensor | None]

_TIDYING = (
    (object, moves.drop_identity),
    ((Reshape, Transpose), moves.merge_moves),
    ((Reshape, Transpose, Take), moves.share_repeats),
    (Conv, affines.depthwise_as_affine_or_pool),
    ((Conv, AveragePool), moves.pad_into_window),
    (Slice, moves.crop_into_conv),
    ((Mul, Affine), activations.gate_as_activation),
)
LOWERING = (
    *_TIDYING,
    (Affine, affines.merge_affines_across_float),
    (Affine, affines.affine_into_float_layer),
    (Affine, affines.affine_before_move),
    (Function, moves.function_before_reshape),
    (Affine, moves.quantise_before_move),
    (KEEPS_QUANT, moves.dequantise_after_move),
)
FUSING = (
    *_TIDYING,
    (Affine, affines.affine_into_layer),
    (Affine, affines.merge_affines),
    (Affine, affines.unround_probabilities),
    (Concat, moves.keep_concat_scale),
)
REORDERING = (
    *FUSING,
    (Affine, affines.affine_across_max_pool),
    (MaxPool, moves.max_pool_before_activation),
    (AveragePool, moves.average_before_pointwise),
)


def rewrite(graph: Graph) -> Graph:
    return finish(Draft.of(graph))


def finish(draft: Draft) -> Graph:
    draft.drop_unread(list(draft.nodes))
    with np.errstate(all="ignore"):
        _sweep(draft, [(Add, spectra.squares_as_spectrum)])
        _sweep(draft, [(Spectrum, spectra.frames_into_spectrum)])
        _sweep(draft, [(spectra.FourierPart, spectra.part_as_conv)])
        for rules in (LOWERING, FUSING, REORDERING):
            while _sweep(draft, rules):
                pass
    _sweep(draft, [(folding.SteppedConv, affines.forget_steps)])
    return draft.graph()


def tidy(draft: Draft) -> Graph:
    """Joins and shares float operators only, so that any int8 part gives the integers that it gave before."""

    def in_float(rule: Rule) -> Rule:
        def guarded(draft: Draft, node: Node) -> Tensor | None:
            ends = (node.output, *node.inputs, *draft.before(node, alone=False)[1])
            return None if any(tensor.quant for tensor in ends) else rule(draft, node)

        return guarded

    draft.drop_unread(list(draft.nodes))
    joining = (
        (object, moves.drop_identity),
        ((Reshape, Transpose), moves.merge_moves),
        (Affine, in_float(affines.merge_affines_across_float)),
        (Affine, in_float(affines.affine_into_float_layer)),
    )
    with np.errstate(all="ignore"):
        for rules in (joining, [(object, moves.share_repeats)]):
            while _sweep(draft, rules):
                pass
    _sweep(draft, [(folding.SteppedConv, affines.forget_steps)])
    return draft.graph()


def _sweep(draft: Draft, rules: Sequence[tuple[type | tuple[type, ...], Rule]]) -> bool:
    """One pass in running order, in which new nodes have their turn at once. True if a rule fired."""
    fired, waiting = False, draft.running_order()[::-1]
    while waiting:
        if node := draft.nodes.get(waiting.pop()):
            draft.added.clear()
            for kind, rule in rules:
                if isinstance(node.op, kind) and (new := rule(draft, node)):
                    draft.replace(node.output, new)
                    waiting += reversed(draft.added)
                    fired = True
                    break
    return fired
