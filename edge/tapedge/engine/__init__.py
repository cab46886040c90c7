"""Back ends, the compiler and KELM scoring."""

from typing import Literal

Backend = Literal["auto", "native", "litert", "onnxruntime"]
