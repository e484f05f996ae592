"""Running exported files: .onnx in ONNX Runtime, and .c through a C compiler."""

import ctypes
import shutil
import subprocess

import numpy as np
from support import missing, need

import froog
from froog.core import dtypes

onnx, onnxruntime = need("onnx"), need("onnxruntime")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def looping(x):
    def total(x):
        last, rows = froog.scan(lambda h, row: ((h + row).tanh(), h * row), x[0], x, reverse=True)
        return last.sum() + rows.mean()

    grown = froog.while_loop(lambda y: y.sum() < 100, lambda y: y * 2 + 1, abs(x[0]))
    return grown, froog.grad(total)(x), froog.cond(x.sum() > 0, lambda: x * 2, lambda: x.exp())


def listed(results):
    return [x.numpy() for x in (results if isinstance(results, (list, tuple)) else [results])]


def eager(function, *arrays):
    return listed(function(*(froog.Tensor(np.asarray(x), requires_grad=False) for x in arrays)))


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    opened = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda *arrays: opened.run(
        None, {x.name: np.asarray(a) for x, a in zip(opened.get_inputs(), arrays)}
    )


def exported(function, arrays, folder, **options):
    """The checked file, as a function of arrays that has the names of its `operators`."""
    froog.export(function, tuple(arrays), folder / "net.onnx", **options)
    onnx.checker.check_model(folder / "net.onnx", full_check=True)
    run = session(folder / "net.onnx")
    run.operators = [node.op_type for node in onnx.load(folder / "net.onnx").graph.node]
    return run


def assert_same(found, wanted, tolerance=2e-5):
    for number, (a, b) in enumerate(zip(found, wanted, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {number}"
        if not dtypes.is_float(b.dtype):
            np.testing.assert_array_equal(a, b, f"result {number}")
        else:
            a, b = a.astype(complex), b.astype(complex)
            scale = min(np.abs(b[np.isfinite(b)]).max(initial=0), 1e3)
            np.testing.assert_allclose(a, b, tolerance, tolerance * scale, err_msg=f"result {number}")


def compile_c(*arguments, compiler="cc"):
    if not shutil.which(compiler):
        missing(f"{compiler} is not installed")
    done = subprocess.run([compiler, *STRICT, *map(str, arguments), "-lm"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr[:3000]


def built(source, *flags, compiler="cc"):
    """The function of an exported C file, on arrays."""
    library = source.with_name(f"{source.stem}-{abs(hash((flags, compiler)))}.so")
    compile_c("-shared", "-fPIC", *(flags or ["-O1"]), source, "-o", library, compiler=compiler)
    function = ctypes.CDLL(str(library))[source.stem]
    return lambda *arrays: function(*(x if x is None else ctypes.c_void_p(x.ctypes.data) for x in arrays))


def check_c(function, arrays, folder, *flags, compiler="cc", tolerance=2e-5, **options):
    froog.export(function, tuple(arrays), folder / "net.c", **options)
    run, wanted = built(folder / "net.c", *flags, compiler=compiler), eager(function, *arrays)
    for _ in range(2):  # the first call also packs the weights
        found = [np.ones(x.shape, x.dtype) for x in wanted]
        assert run(*map(np.ascontiguousarray, arrays), *found) == 0
        assert_same(found, wanted, tolerance)
    return run
