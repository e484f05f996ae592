"""What is particular to CUDA. Without a GPU, test_cuda_without_gpu.py runs these on an emulated one."""

import copy
import math
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from fuzzing import attending
from quantized_support import random_weight, relative_error
from support import need

import froog
from froog import nn, optim
from froog.core import devices
from froog.nn import functional as F

try:
    cuda = devices.get("cuda")
except devices.DeviceError as error:
    pytest.skip(str(error), allow_module_level=True)

needs_hardware = pytest.mark.skipif(hasattr(cuda, "emulated"), reason="needs a real GPU")


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


def on_gpu(array, dtype=None):
    tensor = froog.Tensor(array, requires_grad=False).to("cuda")
    return tensor if dtype is None else tensor.astype(dtype)


def error_of(got, wanted):
    got, wanted = np.asarray(got).astype(np.float64), np.asarray(wanted).astype(np.float64)
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def compare_with_torch(ours, theirs, arrays, dtype, mode, tolerance):
    """Values and gradients, against float64 on the same rounded inputs."""
    torch = need("torch")
    inputs = [on_gpu(array, dtype) for array in arrays]
    exact = [torch.tensor(x.numpy().astype(np.float64), requires_grad=True) for x in inputs]
    wanted = theirs(*exact)
    seed = on_gpu(normal(*wanted.shape), dtype)
    wanted.backward(torch.tensor(seed.numpy().astype(np.float64)))

    @mode
    def both(seed, *inputs):
        value, pullback = froog.vjp(ours, *inputs)
        return value, *pullback(seed)

    for _ in range(3):  # launched directly, captured, replayed
        results = [result.numpy() for result in both(seed, *inputs)]
        for got, expected in zip(results, [wanted.detach(), *(x.grad for x in exact)]):
            assert error_of(got, expected) < tolerance


# Generated kernels


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "int8", "int64", "bool"])
def test_vector_kernels_of_each_type(dtype):
    dtype = getattr(froog, dtype)
    x = (normal(96, 256) * 4).astype(dtype)

    def work(x):
        return froog.where(x > x[::-1], x, x[:1]), froog.max(x, axis=0), froog.min(x, axis=1)

    for got, wanted in zip(froog.jit(work)(on_gpu(x)), work(froog.Tensor(x))):
        np.testing.assert_array_equal(got.numpy().astype(np.float64), wanted.numpy().astype(np.float64))


def test_gelus_quick_gate_is_as_close_as_the_manual_says():
    x = np.array([*np.linspace(-7, 7, 2001), 1e-20, -1e4, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)
    gate = froog.jit(lambda x: froog.erf(x) * 0.5 + 0.5)
    np.testing.assert_allclose(gate(on_gpu(x)).numpy(), [math.erfc(-y) / 2 for y in x], rtol=0, atol=2e-7)
    assert "= quick_gate(" in gate.source()


def test_a_spread_of_operations():
    def work(x, index):
        counts = froog.grad(lambda x: froog.sum(x[index] * froog.erf(x[index])))(x)
        whole = (x * 5).astype(froog.int32)
        return (
            F.layer_norm(x, (40,)), F.log_softmax(x, 1), counts, froog.cumulative_sum(x, axis=1),
            froog.argsort(x, axis=1), whole // 3 @ whole.T, froog.var(x), F.dropout(x, 0.5),
        )  # fmt: skip

    x, index, results = normal(24, 40), np.array([2, 0, 2, -1]), []
    for function, device in ((froog.jit(work), "cuda"), (work, "cpu")):
        froog.seed(1)
        results.append(function(froog.Tensor(x).to(device), froog.asarray(index).to(device)))
    for got, wanted in zip(*results):
        assert error_of(got.numpy(), wanted.numpy()) < 1e-5


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "tolerance"),
    [
        (512, 96, "float32", 1e-5),
        (515, 77, "float32", 1e-5),
        (512, 200, "bfloat16", 1e-2),
        (513, 1600, "float32", 1e-5),
    ],
)
def test_a_layer_norms_gradients_take_one_pass(rows, columns, dtype, tolerance):
    def using(library):
        return lambda x, shift, weight, bias: library.layer_norm(x + shift, (columns,), weight, bias)

    def jit(function):
        jitted.append(froog.jit(function))
        return jitted[0]

    arrays, jitted = [normal(rows, columns), normal(columns), normal(columns), normal(columns)], []
    compare_with_torch(
        using(F), using(need("torch").nn.functional), arrays, getattr(froog, dtype), jit, tolerance
    )
    kernels = [step for step in jitted[0]._programs.last.plan.steps if step.size == rows * columns]
    assert sum(store.per_column for kernel in kernels for store in kernel.stores) >= 2


def test_long_rows_that_are_walked_again_run_two_to_a_unit():
    x, softmax = normal(33, 8212), froog.jit(lambda x: F.softmax(x, 1))
    assert error_of(softmax(on_gpu(x)).numpy(), F.softmax(froog.Tensor(x), 1).numpy()) < 1e-5
    (kernel,) = softmax._programs.last.program.code.program.operations
    assert 2 * kernel._how.sharedMemBytes < cuda.gpu.shared_bytes < 3 * kernel._how.sharedMemBytes


def test_column_sums_wait_for_the_kernel_over_rows():
    def using(library):
        return lambda x, weight: library.rms_norm(x, (48,), weight, 1e-5)

    def jit(function):
        jitted.append(froog.jit(function))
        return jitted[0]

    arrays, jitted = [normal(520, 48), normal(48)], []
    compare_with_torch(using(F), using(need("torch").nn.functional), arrays, froog.float32, jit, 1e-5)
    assert any(store.per_column for step in jitted[0]._programs.last.plan.steps for store in step.stores)


def test_column_sums_are_complete_before_anything_reads_them():
    def work(x):
        centred = x - froog.mean(x, axis=1, keepdims=True)
        return centred * froog.sum(centred * centred, axis=0), froog.sum(x, axis=0) + 1

    x = normal(600, 40)
    for got, wanted in zip(froog.jit(work)(on_gpu(x)), work(froog.Tensor(x))):
        assert error_of(got.numpy(), wanted.numpy()) < 1e-5


@pytest.mark.parametrize(("count", "kernels"), [(40, 1), (300, 2)])
def test_an_optimizer_is_one_kernel_as_far_as_its_arguments_fit(count, kernels):
    shapes = [(16384,), (3, 5), (1,), (700, 8), *((n,) for n in range(2, count - 2))]
    values, results = [(normal(*shape), normal(*shape)) for shape in shapes], []
    for device, wrap in (("cpu", lambda step: step), ("cuda", froog.jit)):
        weights = [froog.Tensor(value, device=device) for value, _ in values]
        step = wrap(optim.Adam(weights, lr=0.1).step)
        for _ in range(3):
            for weight, (_, gradient) in zip(weights, values):
                weight.grad = froog.Tensor(gradient, device=device, requires_grad=False)
            step()
        results.append(np.concatenate([weight.numpy().ravel() for weight in weights]))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6)
    assert len(step._programs.last.program.code.program.operations) == kernels


def test_running_casts_first_costs_little_memory():
    weights = [on_gpu(normal(512, 512) / 24) for _ in range(12)]

    @froog.jit
    def forward(x):
        with froog.no_grad(), froog.autocast(froog.bfloat16):
            for weight in weights:
                x = x @ weight @ weight
        return x

    forward(on_gpu(normal(256, 512)))
    assert forward._programs.last.plan.arena_bytes <= 3 << 20  # all twelve casts would take 6 MiB


def test_the_pieces_of_a_concatenation_share_a_launch():
    parts = [normal(rows, 24) for rows in (5, 40, 9)]
    join = froog.jit(lambda *parts: froog.concat([x * 2 for x in parts])[::-1] + 1)
    np.testing.assert_array_equal(join(*map(on_gpu, parts)).numpy(), np.concatenate(parts)[::-1] * 2 + 1)
    assert len(join._programs.last.program.code.program.operations) == 2


def test_kernels_that_depend_on_each_other_stay_apart():
    a, b = on_gpu(normal(600)), on_gpu(normal(300))
    x, y = a.numpy(), b.numpy()

    @froog.jit
    def step():
        doubled = b * 2
        b[...] = a[::2]  # it overwrites what the kernel before it reads
        return doubled[::-1] + doubled, froog.sin(a)[::-1][:7]

    for before in (y, x[::2], x[::2]):
        mirrored, sines = step()
        np.testing.assert_array_equal(mirrored.numpy(), before[::-1] * 2 + before * 2)
        np.testing.assert_allclose(sines.numpy(), np.sin(x[::-1][:7]), rtol=1e-5)


def test_slices_at_odd_addresses(mode):
    x = normal(20000)
    double, whole = mode(lambda x: x * 2), on_gpu(x)
    for start in (0, 0, 0, 1, 1, 3, 4):
        np.testing.assert_array_equal(double(whole[start : start + 16384]).numpy(), x[start:][:16384] * 2)


def test_strided_downloads():
    x = normal(1500, 1000)
    whole = on_gpu(x)
    for index in (np.s_[:, 7], np.s_[::-3, 5:9], np.s_[4, ::-1], np.s_[:0], np.s_[3, 3]):
        np.testing.assert_array_equal(whole[index].numpy(), x[index])


def test_a_bad_index_is_reported_once_by_the_next_read(mode):
    x, pick = on_gpu(normal(5)), mode(lambda x, index: x[index])
    with pytest.raises(IndexError, match="index -6 is out of range.*below 5"):
        pick(x, on_gpu(np.array([1, -6]))).numpy()
    np.testing.assert_array_equal(pick(x, on_gpu(np.array([1, -5]))).numpy(), x.numpy()[[1, 0]])


# NVIDIA's libraries


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12), ("bfloat16", 1e-2), ("float16", 1e-3)]
)
@pytest.mark.parametrize(
    ("shapes", "product"),
    [
        ([(200, 130), (130, 170)], lambda a, b: a @ b),
        ([(130, 200), (170, 130)], lambda a, b: a.mT @ b.mT),
        ([(201, 140), (131, 175)], lambda a, b: a[1:, 3:134] @ b[:, 1:]),
        ([(2, 3, 90, 64), (3, 80, 64)], lambda a, b: a @ b.mT),
        ([(5, 99, 77), (1, 77, 99)], lambda a, b: a @ b),
    ],
)
@needs_hardware
def test_products(shapes, product, dtype, tolerance, mode):
    arrays = [normal(*shape) for shape in shapes]
    compare_with_torch(product, product, arrays, getattr(froog, dtype), mode, tolerance)


def test_a_large_product_of_odd_size_is_padded():
    arrays = [normal(1024, 1024), normal(1031, 1024)]
    compare_with_torch(F.linear, lambda x, w: x @ w.T, arrays, froog.bfloat16, froog.jit, 1e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 1e-2)])
@pytest.mark.parametrize(
    ("image", "weights", "options"),
    [
        ((8, 32, 20, 20), (64, 32, 3, 3), {"padding": 1}),
        ((8, 3, 65, 65), (64, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((16, 128, 28, 28), (128, 128, 1, 1), {"stride": 2}),
        ((64, 1024, 1, 1), (1024, 1024, 1, 1), {}),
        ((8, 64, 24, 24), (64, 16, 3, 3), {"groups": 4, "dilation": 2, "padding": 2}),
        ((16, 96, 32, 32), (96, 1, 5, 5), {"groups": 96, "padding": 2}),
        ((8, 32, 24, 24), (64, 32, 2, 2), {"padding": "same"}),
        ((200, 1, 28, 28), (32, 1, 3, 3), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@needs_hardware
def test_convolutions(image, weights, options, dtype, tolerance, mode):
    torch = need("torch")
    compare_with_torch(
        lambda x, w: F.conv2d(x, w, **options),
        lambda x, w: torch.nn.functional.conv2d(x, w, **options),
        [normal(*image), normal(*weights)],
        getattr(froog, dtype),
        mode,
        tolerance,
    )


@pytest.mark.parametrize(("side", "window", "padding"), [(65, 7, 3), (68, 7, 0), (71, 6, 2)])
def test_a_strided_convolution_of_colours(side, window, padding):
    torch = need("torch")
    compare_with_torch(
        lambda x, w: F.conv2d(x, w, stride=2, padding=padding),
        lambda x, w: torch.nn.functional.conv2d(x, w, stride=2, padding=padding),
        [normal(5, 3, side, side), normal(64, 3, window, window)],
        froog.float32,
        froog.jit,
        2e-3,
    )


def test_an_image_cut_into_patches():
    torch = need("torch")
    compare_with_torch(
        lambda x, w: F.conv2d(x, w, stride=(8, 4)),
        lambda x, w: torch.nn.functional.conv2d(x, w, stride=(8, 4)),
        [normal(4, 3, 131, 90), normal(256, 3, 8, 4)],
        froog.bfloat16,
        froog.jit,
        1e-2,
    )


def test_uneven_padding_without_tf32(monkeypatch):
    monkeypatch.setattr(cuda, "tf32", "none")
    torch = need("torch")
    compare_with_torch(
        lambda x, w: F.conv2d(x, w, padding="same"),
        lambda x, w: torch.nn.functional.conv2d(torch.nn.functional.pad(x, (0, 1, 0, 1)), w),
        [normal(2, 128, 18, 18), normal(128, 128, 2, 2)],
        froog.float32,
        froog.jit,
        1e-5,
    )


@pytest.mark.parametrize(("batch", "start", "causal"), [(2, 0, True), (1, 3, False)])
def test_attention_on_packed_inputs(batch, start, causal, mode):
    def using(attend):
        def attention(packed):
            parts = (packed[:, :, start + 64 * n : start + 64 * (n + 1)] for n in range(3))
            heads = [part.reshape((batch, 40, 2, 32)).swapaxes(1, 2) for part in parts]
            return attend(*heads, is_causal=causal)

        return attention

    ours, theirs = (using(x.scaled_dot_product_attention) for x in (F, need("torch").nn.functional))
    compare_with_torch(ours, theirs, [normal(batch, 40, 200)], froog.bfloat16, mode, 2e-2)


@pytest.mark.parametrize("window", [None, 24])
def test_cudnn_takes_grouped_heads_and_windows(window):
    torch = need("torch")
    behind = torch.arange(72)[:, None] - torch.arange(72)
    mask = (behind >= 0) & (behind < (window or 72))
    compare_with_torch(
        lambda *xs: F.scaled_dot_product_attention(*xs, is_causal=True, enable_gqa=True, window=window),
        lambda *xs: torch.nn.functional.scaled_dot_product_attention(*xs, mask, enable_gqa=True),
        [normal(2, 6, 72, 16), normal(2, 2, 72, 16), normal(2, 2, 72, 16)],
        froog.bfloat16,
        froog.jit,
        2e-2,
    )


def test_attention_on_tensor_cores():
    case = attending.Case(
        1, 2, 1, 70, 100, 24, 72, "bfloat16", mask=(1, 1, 70, 100), causal=True, dropout=0.2
    )
    assert "start_dots" in attending.check(case, "cuda", froog.jit).source()


@needs_hardware
@pytest.mark.parametrize("units", ["Warps", "Warpgroups"])
@pytest.mark.parametrize("seed", range(12))
def test_random_attention_on_the_tensor_cores_of_each_chip(seed, units, monkeypatch):
    monkeypatch.setattr("froog.backends.cuda.tensor_cores.UNITS", units)
    attending.check(
        attending.draw(seed, ["bfloat16", "float16"], widths=[8, 40, 64, 72, 128, 256]), "cuda", froog.jit
    )


def test_bfloat16_convolution_before_the_a100(monkeypatch):
    monkeypatch.setattr(cuda.code, "gpu", copy.copy(cuda.gpu))  # it goes on compiling for the real chip
    monkeypatch.setattr(cuda.gpu, "architecture", 75)
    x, w = on_gpu(normal(2, 64, 26, 26), froog.bfloat16), on_gpu(normal(64, 64, 3, 3), froog.bfloat16)
    convolve = froog.jit(F.conv2d)
    wanted = F.conv2d(*(y.to("cpu").astype(froog.float32) for y in (x, w)))
    assert error_of(convolve(x, w).numpy(), wanted.numpy()) < 1e-2
    (call,) = (step for step in convolve._programs.last.plan.steps if hasattr(step, "op"))
    assert call.inputs[0].storage.dtype == froog.float32


def test_a_transformer_layers_bias_and_packed_gradient():
    def using(library, split):
        def layer(x, weight, bias):
            parts = split(library.linear(x, weight, bias * 4))
            heads = [part.reshape((2, 256, 2, 64)).swapaxes(1, 2) for part in parts]
            return library.scaled_dot_product_attention(*heads, is_causal=True)

        return layer

    ours = using(F, lambda x: froog.split(x, 3, axis=-1))
    theirs = using(need("torch").nn.functional, lambda x: x.chunk(3, -1))
    arrays = [normal(2, 256, 128), normal(384, 128) / 16, normal(384) / 8]
    compare_with_torch(ours, theirs, arrays, froog.bfloat16, froog.jit, 2e-2)


# Replay


def trainer(make, device, wrap):
    froog.seed(0)
    model = make().to(device)
    optimizer = optim.Adam(model.parameters(), lr=1e-3)

    @wrap
    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


@pytest.mark.parametrize("name", ["MLP", "ConvNet"])
def test_training_follows_the_cpu(name):
    make = getattr(froog.models, name)
    ours, reference = trainer(make, "cuda", froog.jit), trainer(make, "cpu", lambda step: step)
    kept = []
    for number in range(14):
        x, y = normal(4, 1, 28, 28), np.random.randint(0, 10, 4)
        batch = (x, y) if number > 10 else (on_gpu(x), on_gpu(y))
        kept.append((batch, ours(*batch), reference(x, y).item()))
    np.testing.assert_allclose([loss.item() for _, loss, _ in kept], [loss for *_, loss in kept], rtol=2e-3)


def test_a_steady_loop_replays_a_few_graphs(monkeypatch):
    from froog.backends.cuda import program

    made = []
    monkeypatch.setattr(program, "Graph", lambda *args, make=program.Graph: made.append(1) or make(*args))
    step = trainer(lambda: nn.Linear(8, 4), "cuda", froog.jit)
    batches = [(on_gpu(normal(4, 8)), on_gpu(np.arange(4))) for _ in range(20)]
    losses = [step(*batch) for batch in batches * 3]
    assert losses[-1].item() < losses[19].item()
    assert 1 <= len(made) <= 4


def test_a_host_array_may_change_right_after_the_call():
    offset = on_gpu(np.ones(1, np.float32))
    shifted, x, results = froog.jit(lambda x: x + offset), np.empty(1 << 18, np.float32), []
    for number in range(40):
        x[:] = number
        results.append(shifted(x))
    for number, result in enumerate(results):
        assert (result.numpy() == number + 1).all()


def test_python_in_the_middle_of_a_program():
    class Reversed(froog.tensor.Function):
        @staticmethod
        def forward(ctx, x):
            return x[::-1]

    work = froog.jit(lambda x: Reversed.apply(Reversed, (x * 2).T) + 1)
    for _ in range(5):
        x = normal(3, 4)
        np.testing.assert_array_equal(work(on_gpu(x)).numpy(), (x * 2).T[::-1] + 1)


def test_threads_share_the_device():
    results = {}

    def work(number):
        x = on_gpu(np.full(100, number, np.float32))
        for _ in range(50):
            x = x + 1
        results[number] = x.numpy()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all((results[number] == number + 50).all() for number in range(4))


# Memory


def test_the_process_goes_on_after_running_out_of_memory():
    x = on_gpu(np.ones(1 << 20, np.float32))
    with pytest.raises(MemoryError, match=r"out of memory: 4,096.00 GiB was asked for, and .* is free"):
        x[:, None] + x
    assert (x[:4] + 1).tolist() == [2] * 4


def test_unused_memory_makes_room():
    for fraction in (0.5, 0.55, 0.6):
        cuda.allocate(int(cuda.gpu.total_bytes * fraction), froog.uint8)
    assert cuda.pool.reserved < cuda.gpu.total_bytes * 0.7
    cuda.pool.clear()


@needs_hardware
def test_more_than_two_billion_elements(mode):
    rows = (1 << 16) + 3
    row, column = on_gpu(np.arange(1 << 15) % 3, froog.int8), on_gpu(np.arange(rows) % 5, froog.int8)
    x = mode(lambda a, b: a[:, None] + b)(column, row)
    assert x.size > 2**31
    assert x[-1, -3:].tolist() == (column[-1] + row[-3:]).tolist()
    totals = mode(lambda x: froog.max(x, axis=1))(x)
    np.testing.assert_array_equal(totals.numpy(), np.arange(rows) % 5 + 2)


# Other libraries


def test_the_threads_earlier_context_comes_back():
    from cuda.bindings import driver

    def current():
        return list(cuda.emulated.contexts) if hasattr(cuda, "emulated") else int(driver.cuCtxGetCurrent()[1])

    def work():
        seen.extend([current(), (on_gpu(np.ones(3, np.float32)) + 1).tolist(), current()])

    seen, thread = [], threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen[1] == [2, 2, 2] and not seen[0] and not seen[2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
def test_dlpack_shares_memory_and_keeps_it_alive(dtype):
    values = (normal(6, 5) * 3).astype(getattr(froog, dtype))
    source = on_gpu(values)
    address = source._buffer.allocation.memory
    shared = froog.from_dlpack(source.T[1:]._buffer)
    del source
    others = [on_gpu(np.zeros_like(values)) for _ in range(3)]
    assert shared.device == "cuda" and shared._buffer.allocation.memory == address + values.itemsize
    assert all(other._buffer.allocation.memory != address for other in others)
    np.testing.assert_array_equal(shared.numpy().astype(np.float32), values.T[1:].astype(np.float32))


def test_borrowed_memory_goes_back():
    owners, spare = [], [cuda.allocate(8, froog.float32) for _ in range(20)]
    del spare  # with these in the pool, no allocation has a reason to wait
    for _ in range(20):
        buffer = cuda.upload(normal(8))
        owners.append(weakref.ref(buffer.allocation))
        froog.from_dlpack(buffer)
    assert sum(owner() is not None for owner in owners) <= 10


@needs_hardware
def test_dlpack_with_pytorch_respects_streams():
    torch = need("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    ones = on_gpu(np.ones((4096, 4096), np.float32))
    with torch.cuda.stream(torch.cuda.Stream()):
        for number in range(1, 4):
            slow = ones * number
            for _ in range(10):
                slow = slow @ ones / 4096
            theirs = torch.from_dlpack(slow) + 1
            for _ in range(10):
                theirs = theirs @ torch.ones_like(theirs) / 4096
            back = froog.from_dlpack(theirs) + 1
            assert froog.min(back).item() == froog.max(back).item() == number + 2


@needs_hardware
def test_it_needs_neither_pytorch_nor_a_toolkit():
    script = """
import sys; sys.modules["torch"] = None
import froog; from froog.nn import functional as F
x, w = froog.ones((8, 64, 32, 32), device="cuda"), froog.ones((64, 64, 3, 3), device="cuda")
y = F.conv2d(x, w).reshape((512, 900))
assert (y @ y.T)[0, 0].item() == 576 * 576 * 900
print([line for line in open("/proc/self/maps") if "/usr/local/cuda" in line and "libcuda.so" not in line])
"""
    hidden = ("CUDA_HOME", "CUDA_PATH", "PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "[]\n")


def test_a_kernel_of_the_users():
    source = """extern "C" __global__ void scale(float* x, float by, int count) {
        int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at < count) x[at] *= by;
    }"""
    buffer = cuda.upload(np.arange(6, dtype=np.float32))
    cuda.launch_user_kernel(cuda.compile_user_kernel(source, "scale"), (6,), (3,), [buffer, 0.5, 4])
    assert cuda.download(buffer).tolist() == [0, 0.5, 1, 1.5, 4, 5]
    with pytest.raises(devices.DeviceError, match="no .* function 'other'"):
        cuda.compile_user_kernel(source, "other")
    with pytest.raises(devices.DeviceError, match='identifier "oops" is undefined'):
        cuda.compile_user_kernel(source.replace("*= by", "*= oops"), "scale")


def test_quantized_matrix_by_vector():
    weight, values = random_weight("Q4_0", 32, 256)
    x = np.random.randn(1, 256).astype(np.float32)
    assert relative_error(froog.asarray(x, device="cuda") @ weight.to("cuda").T, x @ values.T) < 1e-4
