"""For another Python, or another CPU: runs each NAME.tflite or NAME.onnx in a folder on NAME.npy."""

import os
import sys
from pathlib import Path

import numpy as np


def tflite_answers(path, inputs):
    from tflite_runtime.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    for x in inputs:
        interpreter.set_tensor(source["index"], x.reshape(source["shape"]))
        interpreter.invoke()
        yield interpreter.get_tensor(result["index"]).ravel()


def onnx_answers(path, inputs):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for x in inputs:
        yield session.run(None, {"input": x[None]})[0].ravel()


for suffix, answers in {".tflite": tflite_answers, ".onnx": onnx_answers}.items():
    for path in Path(sys.argv[1]).glob(f"*{suffix}"):
        np.save(path.with_suffix(".out.npy"), list(answers(path, np.load(path.with_suffix(".npy")))))
