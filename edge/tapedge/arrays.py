"""Short names for the types of numbers that all parts pass round."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]

Position = tuple[float, float]
"""(x_mm, y_mm)."""
