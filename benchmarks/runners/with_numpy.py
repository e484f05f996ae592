from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.runners import Runner


class NumPy(Runner):
    version = np.__version__

    def build(self) -> Callable[..., Any]:
        return np.matmul
