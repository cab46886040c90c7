"""The stock back ends on other people's int8 files, on a CPU whose signed int8 products can saturate."""

import numpy as np
import pytest
import torch

from support.on_old_cpu import answers_without_vnni
from support.stock import EXPORTED, both_answers
from support.torch_habits import INPUTS, build
from tapedge.graph.read import read_graph
from tapedge_bench.engine.zoo import export_float, export_int8
from tapedge_export.fidelity import sqnr_db


class Twice(torch.nn.Module):
    """One set of weights in two places."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.again = torch.nn.Conv1d(2, 8, 3), torch.nn.Conv1d(8, 8, 3)

    def forward(self, x):
        return self.again(self.again(self.first(x).relu()).relu()).mean(2)


def quantised(folder):
    """(an int8 file, its float file)."""
    from onnxruntime.quantization import QuantFormat, QuantType  # After tapedge, which turns telemetry off.

    doubled = {"ActivationSymmetric": True, "AddQDQPairToWeight": True, "DedicatedQDQPair": True}
    styles = {
        "signed": {},
        "doubled": {"extra_options": doubled},
        "operators": {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator},
    }
    for path in sorted(EXPORTED.glob("*-int8.*")):
        yield path, path.with_stem(path.stem.replace("int8", "float"))
    for name in ("causal", "image", "twice"):
        source = folder / f"{name}.onnx"
        export_float(Twice().eval() if name == "twice" else build(name), INPUTS[:1], source, opset_version=17)
        for style, options in styles.items():
            if (name, style) != ("twice", "operators"):  # The quantiser gives both uses one scale of bias.
                export_int8(source, INPUTS[:32], path := folder / f"{name}-{style}.onnx", **options)
                yield path, source


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_int8_files_stay_near_to_float(need, tmp_path):
    qemu, rng = need("qemu-x86_64-static"), np.random.default_rng(1)
    sources = dict(quantised(tmp_path))
    cases = [(path, rng.standard_normal((10, read_graph(path).input.size), np.float32)) for path in sources]
    found_db = {
        path.name: sqnr_db(both_answers(sources[path].read_bytes(), inputs)[1], answers)
        for (path, inputs), answers in zip(cases, answers_without_vnni(qemu, tmp_path, cases), strict=True)
    }
    assert {name: db for name, db in found_db.items() if not db > 15} == {}
