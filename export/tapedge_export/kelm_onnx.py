"""A KELM as an ONNX model: float32 `features` (n, f) in, float32 `scores` (n, classes) out."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tapedge.graph.kelm import Kelm


def kelm_onnx(kelm: Kelm) -> bytes:
    """Without a card. It computes in float64, and its initialisers are the matrices under their own names."""
    node = helper.make_node
    nodes = [
        *(
            node("Cast", [name], [f"{name}64"], to=TensorProto.DOUBLE)
            for name in ("features", *kelm.matrices())
        ),
        node("Sub", ["features64", "mean64"], ["centred"]),
        node("Mul" if kelm.projection.ndim == 1 else "MatMul", ["centred", "projection64"], ["codes"]),
        node("ReduceSumSquare", ["codes"], ["code_norms"], axes=[1]),
        node("ReduceSumSquare", ["centres64"], ["centre_norms"], axes=[1], keepdims=0),
        node("Add", ["code_norms", "centre_norms"], ["norms"]),
        node("Gemm", ["codes", "centres64", "norms"], ["exponents"], alpha=2.0, beta=-1.0, transB=1),
        node("Exp", ["exponents"], ["kernel"]),
        node("MatMul", ["kernel", "weights64"], ["scores64"]),
        node("Cast", ["scores64"], ["scores"], to=TensorProto.FLOAT),
    ]
    graph = helper.make_graph(
        nodes,
        "kelm",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", kelm.feature_count])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", kelm.class_count])],
        [
            numpy_helper.from_array(np.ascontiguousarray(matrix), name)
            for name, matrix in kelm.matrices().items()
        ],
    )
    model = helper.make_model(
        graph, producer_name="tapedge", ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    return bytes(model.SerializeToString())
