"""How CUDA spells the kernels that `backends.gpu` lays out."""

from __future__ import annotations

from froog.backends.cuda.nvrtc import NAME
from froog.backends.gpu import GpuDialect, Launch, Target
from froog.dtypes import DType

ALIGNMENT = 16  # bytes, which vector loads and NVIDIA's libraries need
_ATOMIC = {"float32": "float", "float64": "double", "int32": "int", "int64": "unsigned long long"}


class CudaDialect(GpuDialect):
    barrier = "__syncthreads();"
    has_quick_functions = True

    def rounded(self, text: str, dtype: DType) -> str:
        return f"round_bfloat16({text})" if dtype.name == "bfloat16" else super().rounded(text, dtype)

    def vector(self, name: str, dtype: DType, width: int) -> str:
        return f"Pack<{self.stored_type(dtype)}, {width}> {name};"

    def load_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"load({name}, {buffer} + ({at}));"

    def store_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"store({buffer} + ({at}), {name});"

    def quad_type(self, dtype: DType) -> str:
        return f"Quad<{self.type(dtype)}>"

    def quad(self, parts: list[str], dtype: DType) -> str:
        return f"{self.quad_type(dtype)}{{{', '.join(parts * (4 // len(parts)))}}}"

    def multiply_add(self, a: str, b: str, c: str, dtype: DType) -> str:
        return f"multiply_add({a}, {b}, {c})"

    def shuffle_xor(self, value: str, mask: int, dtype: DType) -> str:
        return f"({self.type(dtype)})__shfl_xor_sync(~0u, {value}, {mask})"

    def atomic_add(self, buffer: str, at: str, value: str, dtype: DType) -> str | None:
        cell = _ATOMIC.get(dtype.name)
        return cell and f"atomicAdd(({cell}*){buffer} + ({at}), ({cell}){value});"


def target(processors: int, in_graph: bool) -> Target:
    return Target(
        CudaDialect(),
        processors,
        most_threads=512,
        shared_bytes=49152,
        subgroup=32,
        vector_bytes=ALIGNMENT,
        launch_cycles=1536 if in_graph else 12288,
    )


def source(launch: Launch) -> str:
    """The whole kernel. Its arguments are the buffers, the sizes, and then where to report a bad index."""
    dialect, index = CudaDialect(), launch.index_type
    slots = [storage.slot for storage in launch.buffers]
    parameters = []
    for number, storage in enumerate(launch.buffers):
        updated = storage.slot is not None and storage.slot >= 0 and slots.count(storage.slot) > 1
        cell = ("" if storage in launch.written else "const ") + dialect.stored_type(storage.dtype)
        parameters.append(f"{cell}* {'' if updated else '__restrict__ '}b{number}")
    parameters += [f"const {index} n{number}" for number in range(len(launch.sizes))]
    parameters += ["int64_t* error"] * launch.checks
    lines = [
        f'extern "C" __global__ void __launch_bounds__({launch.threads}) {NAME}({", ".join(parameters)}) {{',
        *(f"  __shared__ {cell} {name}[{length}];" for cell, name, length in launch.shared),
        f"  const {index} group = blockIdx.x, lane = threadIdx.x;",
        launch.body,
        "}\n",
    ]
    return "\n".join(lines)
