"""Convolution and attention through cuDNN's graph interface."""

from __future__ import annotations

import math
import os
from typing import Any

from froog.backends.cuda.driver import Gpu
from froog.backends.cuda.installation import INSTALL, load_library
from froog.backends.cuda.tuning import choose
from froog.compiler.plan import Call, View
from froog.core import primitives as P
from froog.core.devices import DeviceError
from froog.core.records import HEAVY, Op

DNN_ATTENTION, DNN_BACKWARD = Op("cudnn_attention", HEAVY), Op("cudnn_attention_backward", HEAVY)
TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BFLOAT16"}
_CONVOLUTIONS: dict[Op, str] = {P.conv: "conv_fprop", P.conv_input: "conv_dgrad", P.conv_weight: "conv_wgrad"}
_MOST_WORKSPACE = 512 << 20


class Dnn:
    def __init__(self, gpu: Gpu) -> None:
        # The front end looks for these by name, and would find them only where a toolkit is installed.
        runtime, *_ = [load_library(name) for name in ("cudart", "cublasLt", "nvrtc", "cudnn")]
        # Unless told, it prefers the runtime of CUDA 12, if the machine has one.
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", runtime._name)
        try:
            import cudnn
        except ImportError as error:
            raise DeviceError(
                f"cuda: convolution and attention need nvidia-cudnn-frontend; {INSTALL}"
            ) from error
        self.gpu, self.cudnn = gpu, cudnn
        self.handle = cudnn.create_handle()
        cudnn.set_stream(self.handle, int(gpu.stream))
        self._routines: dict[Any, Layer] = {}

    def routine(self, call: Call, tf32: bool, tuned: bool) -> Layer:
        """Planning takes up to a second, so layers of one shape share the result."""
        options = tuple(item for item in sorted(call.params.items()) if item[0] != "layout")
        tensors = tuple((view.shape, view.strides, view.storage.dtype) for view in call.inputs + call.outputs)
        key = (call.op.name, options, tensors, tf32, tuned and call.op in _CONVOLUTIONS)
        if key not in self._routines:
            try:
                routine = Layer(self, call, tf32)
                choose(self.gpu, routine, call, f"cuDNN {self.cudnn.backend_version()} {key}", key[-1])
                self._routines[key] = routine
            except DeviceError:
                raise
            except (self.cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
                shapes = " and ".join(str(view.shape) for view in call.inputs)
                raise DeviceError(f"{call.op}: cuDNN has no kernel for {shapes}: {error}") from error
        return self._routines[key]


class Layer:
    """One shape of convolution or attention, with the plans that cuDNN offers for it."""

    def __init__(self, dnn: Dnn, call: Call, tf32: bool) -> None:
        self.dnn, cudnn, dtype = dnn, dnn.cudnn, call.inputs[0].storage.dtype
        self.graph = graph = cudnn.pygraph(
            io_data_type=self._type(call.inputs[0]),
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=dnn.handle,
        )
        inputs = [
            graph.tensor(dim=list(view.shape), stride=_strides(view, call), data_type=self._type(view))
            for view in call.inputs
        ]
        outputs = self._describe(call, inputs)
        for tensor, view in zip(outputs, call.outputs):
            tensor.set_output(True).set_data_type(self._type(view))
            tensor.set_dim(list(view.shape)).set_stride(_strides(view, call))
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        notes = cudnn.numerical_note
        if dtype.itemsize == 4:
            graph.deselect_numeric_notes([notes.DOWN_CONVERT_INPUTS] + [notes.TENSOR_CORE] * (not tf32))
        self._uids = [tensor.get_uid() for tensor in (*inputs, *outputs)]
        self._built: set[int] = set()
        self._limit = _MOST_WORKSPACE if call.op in _CONVOLUTIONS else math.inf

    def candidates(self) -> range:
        return range(self.graph.get_execution_plan_count())

    def take(self, candidate: int) -> bool:
        if candidate not in self._built:
            try:
                self.graph.build_plan_at_index(candidate)
            except (self.dnn.cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
                return False
            self._built.add(candidate)
        self._plan, self.workspace_bytes = candidate, self.graph.get_workspace_size_plan_at_index(candidate)
        return self.workspace_bytes <= self._limit

    def _type(self, view: View) -> Any:
        return getattr(self.dnn.cudnn.data_type, TYPES[view.storage.dtype.name])

    def _describe(self, call: Call, inputs: list[Any]) -> list[Any]:
        params = call.params
        if call.op in _CONVOLUTIONS:
            geometry = {name: list(params[name]) for name in ("stride", "dilation")}
            geometry["padding"] = [before for before, _ in params["padding"]]
            return [getattr(self.graph, _CONVOLUTIONS[call.op])(*inputs, **geometry)]
        options = {"attn_scale": float(params["scale"]), "use_causal_mask": bool(params["causal"])}
        if params["window"]:
            options["sliding_window_length"] = params["window"]
        if call.op is DNN_ATTENTION:
            return list(self.graph.sdpa(*inputs, generate_stats=True, **options))
        return list(self.graph.sdpa_backward(*inputs, **options))

    def start(self, addresses: list[int]) -> None:
        pointers = dict(zip(self._uids, addresses))
        self.graph.execute_plan_at_index(pointers, addresses[-1], self._plan, self.dnn.handle)


def _strides(view: View, call: Call) -> list[int]:
    """cuDNN tells layouts apart by their strides, so even axes of size 1 need the usual ones."""
    if call.op in _CONVOLUTIONS:
        _, channels, height, width = view.shape
        return [channels * height * width, 1, channels * width, channels]
    strides = list(view.strides)
    for axis in (3, 2, 1, 0):
        if view.shape[axis] == 1:
            strides[axis] = max(
                (a * b for a, b in zip(view.shape[axis + 1 :], strides[axis + 1 :])), default=1
            )
    return strides
