"""Made the ONNX files in this folder, with PyTorch 2.13's dynamo exporter, which needs onnxscript,
and ONNX Runtime's quantiser.

PYTHONPATH=tests python tests/graph/exported/make_onnx.py
"""

from pathlib import Path

import onnx
import torch

from support.torch_habits import FLOAT_HABITS, HABITS, INPUTS, build
from tapedge_bench.engine.zoo import export_int8

# isort: split
# Importing tapedge first turns ONNX Runtime's telemetry off.
from onnxruntime.quantization import QuantFormat, QuantType

for number, name in enumerate(HABITS | FLOAT_HABITS):
    free_batch = [{0: "batch"}] if number % 2 == 0 else None
    example = torch.from_numpy(INPUTS[: 2 if free_batch else 1])
    model = torch.onnx.export(build(name), (example,), dynamic_shapes=free_batch, dynamo=True).model_proto
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
    ):
        part.ClearField("metadata_props")  # Stack traces, with the paths of whoever ran this.
    path = Path(__file__).parent / f"{name}-float.onnx"
    onnx.save(model, path)
    style = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8} if free_batch else {}
    if name in HABITS:
        export_int8(path, INPUTS[:32], path.with_name(f"{name}-int8.onnx"), per_channel=True, **style)
