"""The engine and the quantiser against LiteRT and ONNX Runtime, and on other CPUs."""
