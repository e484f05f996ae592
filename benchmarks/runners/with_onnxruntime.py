from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnxruntime

from benchmarks.runners import Runner


class OnnxRuntime(Runner):
    version = onnxruntime.__version__

    def build(self) -> Callable[..., Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = onnxruntime.InferenceSession(self.folder / "model.onnx", options, ["CPUExecutionProvider"])
        return lambda x: session.run(None, {"x": x})[0]
