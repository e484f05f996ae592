"""OpenCL C 1.2."""

from __future__ import annotations

from froog.backends.gpu.launch import CDialect, Launch
from froog.backends.walker import SCRATCH
from froog.core.dtypes import DType


class OpenCLDialect(CDialect):
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"

    def function(self, name: str, dtype: DType) -> str:
        return name

    def quad_type(self, dtype: DType) -> str:
        return f"{self.type(dtype)}_4"

    def vector(self, name: str, dtype: DType, width: int) -> str:
        cell = self.stored_type(dtype)
        return (
            f"union {{ {cell}_{width} all; {cell} cells[{width}]; }} {name}_; {cell} *{name} = {name}_.cells;"
        )

    def load_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"{name}_.all = *(global const {self.stored_type(dtype)}_{width} *)({buffer} + {at});"

    def store_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"*(global {self.stored_type(dtype)}_{width} *)({buffer} + {at}) = {name}_.all;"

    def kernel(self, launch: Launch) -> str:
        """Its arguments are each buffer and its first cell, the sizes, and the record of a bad index."""
        index, parameters, lines = launch.index_type, [], []
        overwritten = {storage.slot for storage in launch.written} - {None, SCRATCH}
        for number, storage in enumerate(launch.buffers):
            pointer = (
                f"global {'' if storage in launch.written else 'const '}{self.stored_type(storage.dtype)} *"
            )
            is_shared = (
                storage.slot in overwritten and sum(x.slot == storage.slot for x in launch.buffers) > 1
            )
            parameters.append(f"{pointer}{'' if is_shared else 'restrict '}p{number}, long first{number}")
            lines.append(f"{pointer}b{number} = p{number} + first{number};")
        parameters += [f"{index} n{number}" for number in range(len(launch.sizes))]
        parameters += ["global int *error"] * launch.checks
        lines += [f"local {type} {name}[{length}];" for type, name, length in launch.shared]
        lines.append(f"const {index} group = get_group_id(0), lane = get_local_id(0);")
        return (
            f"kernel __attribute__((reqd_work_group_size({launch.threads}, 1, 1)))\n"
            f"void froog({', '.join(parameters)}) {{\n  " + "\n  ".join(lines) + f"\n{launch.body}\n}}\n"
        )
