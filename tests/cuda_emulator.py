"""A stand-in for NVIDIA's driver, so that the CUDA back end can be tested without a GPU.

`pytest -p cuda_emulator` installs it. Device memory is host memory, and NumPy plays cuBLASLt and cuDNN.
Each kernel is compiled by NVRTC for sm_80 and sm_90, and then by the C++ compiler to be run.
"""

import ctypes
import itertools
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as cu
from cuda.bindings import runtime  # noqa: F401  PyTorch imports it, and it wants the types that we replace

from froog.backends import store
from froog.composites.attention import attention, attention_backward
from froog.core import devices, primitives

MEMORY = 1 << 30
PRELUDE = Path(__file__).with_suffix(".h").read_text()
blocks, capture = {}, SimpleNamespace(nodes=None)
statistics = SimpleNamespace(graphs=0, replays=0, contexts=[])


def submit(work):
    if capture.nodes is None:
        return work()
    capture.nodes.append(work)
    return None


def allocate(size, flags=None):
    if sum(block.size for block in blocks.values()) + size > MEMORY:
        return cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
    block = np.full(size + 256, 0xFF, np.uint8)  # NaN, to show up reads of what nothing wrote
    address = block.ctypes.data + -block.ctypes.data % 256
    blocks[address] = block
    return 0, address


def compile_source(source, architecture, options=()):
    for chip in (80, 90):
        assert compile_for_gpu(source, chip).startswith(b"\x7fELF")
    for name in re.findall(r"__global__ void (?:__launch_bounds__\([\d, ]+\) )?(\w+)", source):
        source += f'\nextern "C" int start_{name}(int* a, void** b) {{ return launch({name}, a, b); }}'
    path = store.path_for(PRELUDE, source, suffix=".so")
    if not store.read(path):
        with tempfile.TemporaryDirectory() as folder:
            flags = "-std=c++17 -O0 -w -shared -fPIC -fwrapv -ffp-contract=off -xc++ - -o".split()  # noqa: SIM905
            subprocess.run(["c++", *flags, f"{folder}/a"], input=PRELUDE + source, text=True, check=True)
            store.write(path, Path(folder, "a").read_bytes())
    return os.fspath(path)


def launch(function, *how):
    sizes = (ctypes.c_int * 6)(*how[:6])
    assert statistics.contexts
    assert min(sizes) > 0 and np.prod(how[3:6]) <= 1024
    if capture.nodes is None:
        return function(sizes, ctypes.c_void_p(how[8])) and None
    lengths = (ctypes.c_int * 512)()
    pointers = (ctypes.c_void_p * function(lengths, None)).from_address(how[8])
    assert sum(lengths) <= 32764
    values = [ctypes.create_string_buffer(ctypes.string_at(*each)) for each in zip(pointers, lengths)]
    table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    return submit(lambda alive=values: function(sizes, table))


def launch_configured(how, function, arguments, extra):
    grid, block = (how.gridDimX, how.gridDimY, how.gridDimZ), (how.blockDimX, how.blockDimY, how.blockDimZ)
    return launch(function, *grid, *block, 0, how.hStream, arguments, extra)


def begin_capture(stream, mode):
    capture.nodes = []


def begin_capture_to(stream, graph, *rest):
    capture.nodes = graph


def add_conditional(graph, before, edges, count, params):
    """Its handle is the address of the number that the steering kernel sets."""
    node = params.conditional
    value, body = ctypes.c_uint.from_address(node.handle), []
    node.phGraph_out = [body]

    def work():
        while value.value:
            for each in body:
                each()
            if node.type == cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_IF:
                break

    graph.append(work)
    return 0, work


def end_capture(stream):
    nodes, capture.nodes = capture.nodes, None
    statistics.graphs += 1
    return 0, nodes


def replay(graph, stream):
    statistics.replays += 1
    for work in graph:
        work()


def copy(target, source, size, stream):
    assert capture.nodes is None
    ctypes.memmove(target, source, size)


def fused_attention(arrays, params):
    mixed, peak, log_total = attention.evaluate(arrays, params)
    return mixed, peak + log_total


def fused_attention_backward(arrays, params):
    *given, g, shift = arrays
    return attention_backward.evaluate([*given, shift, shift * 0, g], params)


STAND_INS = {
    "biased_matmul": lambda arrays, _: primitives.matmul.evaluate(arrays[:2], {}) + arrays[2],
    "cudnn_attention": fused_attention,
    "cudnn_attention_backward": fused_attention_backward,
}


class Library:
    """Computes a call with NumPy, from the memory that cuBLASLt or cuDNN would read."""

    workspace_bytes = 1000

    def __init__(self, call=None):
        self.call = call

    def routine(self, call, *options):
        return Library(call)

    def start(self, addresses):
        call, arrays = self.call, []
        for address, view in zip(addresses, call.inputs + call.outputs):
            assert "matmul" in call.op.name or address % 16 == 0
            dtype = view.storage.dtype
            memory = (ctypes.c_char * (1 << 40)).from_address(address)
            arrays.append(
                np.ndarray(view.shape, dtype, memory, 0, [s * dtype.itemsize for s in view.strides])
            )
        params = {name: value for name, value in call.params.items() if name != "layout"}

        def work():
            evaluate = STAND_INS.get(call.op.name) or call.op.evaluate
            results = evaluate(arrays[: len(call.inputs)], params)
            for array, result in zip(
                arrays[len(call.inputs) :], results if type(results) is tuple else [results]
            ):
                array[...] = result

        submit(work)


def install():
    handles, attributes = itertools.count(16), {"COUNT": 2, "MAJOR": 9, "MINOR": 0, "OPTIN": 227 << 10}
    calls = {
        "cuDriverGetVersion": lambda: (0, 13000),
        "cuDeviceGetCount": lambda: (0, 1),
        "cuDeviceGetName": lambda *_: (0, b"emulated GPU"),
        "cuDeviceGetUuid": lambda _: (0, SimpleNamespace(bytes=b"emulated")),
        "cuDeviceTotalMem": lambda _: (0, MEMORY),
        "cuDeviceGetAttribute": lambda which, _: (0, attributes[which.name.split("_")[-1]]),
        "cuMemGetInfo": lambda: (0, MEMORY - sum(block.size for block in blocks.values()), MEMORY),
        "cuMemAlloc": allocate,
        "cuMemHostAlloc": allocate,
        "cuMemFree": blocks.__delitem__,
        "cuMemcpyHtoDAsync": copy,
        "cuMemcpyDtoHAsync": copy,
        "cuModuleLoadData": lambda path: (0, ctypes.CDLL(path)),
        "cuModuleGetFunction": lambda module, name: (
            (0, module["start_" + name.decode()]) if hasattr(module, "start_" + name.decode()) else (1, None)
        ),
        "cuCtxPushCurrent": statistics.contexts.append,
        "cuCtxPopCurrent": lambda: (0, statistics.contexts.pop()),
        "cuLaunchKernel": launch,
        "cuLaunchKernelEx": launch_configured,
        "cuEventElapsedTime": lambda *_: (0, 0.001),
        "cuStreamBeginCapture": begin_capture,
        "cuStreamBeginCaptureToGraph": begin_capture_to,
        "cuStreamGetCaptureInfo": lambda _: (0, 1, 0, capture.nodes, [], [], 0),
        "cuGraphConditionalHandleCreate": lambda *_: allocate(4),
        "cuGraphAddNode": add_conditional,
        "cuStreamEndCapture": end_capture,
        "cuGraphInstantiate": lambda graph, _: (0, graph),
        "cuGraphLaunch": replay,
    }
    for name in ("DeviceGet", "DevicePrimaryCtxRetain", "CtxGetCurrent", "StreamCreate", "EventCreate"):
        calls["cu" + name] = lambda *_: (0, next(handles))
    idle = """Init FuncSetAttribute CtxSynchronize StreamSynchronize StreamWaitEvent EventRecord EventQuery
        EventSynchronize EventDestroy GraphDestroy GraphExecDestroy StreamUpdateCaptureDependencies"""
    calls.update({"cu" + name: lambda *_: None for name in idle.split()})
    for name, call in calls.items():
        setattr(cu, name, lambda *args, call=call: call(*args) or (0,))

    from froog.backends.cuda import backend, blas, dnn, nvrtc

    cu.CUgraphNodeParams = lambda: SimpleNamespace(conditional=SimpleNamespace())  # once NVRTC has its own
    global compile_for_gpu
    compile_for_gpu, nvrtc.compile_source = nvrtc.compile_source, compile_source
    device = devices._opened["cuda"] = backend.CudaBackend(0)
    device.libraries = dict.fromkeys([blas.Blas, dnn.Dnn], Library())
    device.user_kernel_type = ctypes._CFuncPtr
    device.emulated = statistics


install()
