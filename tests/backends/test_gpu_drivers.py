"""What the OpenCL and WebGPU back ends do around their kernels: memory, bindings, limits and errors."""

import functools
import gc
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import missing

import froog
from froog import Tensor, models, optim
from froog.core import devices
from froog.nn import functional as F


def opened(kind):
    try:
        return devices.get(kind)
    except devices.DeviceError as error:
        missing(str(error))


@pytest.fixture(params=["opencl", "webgpu"])
def backend(request):
    return opened(request.param)


def counted(monkeypatch, owner, *names):
    calls = []

    def counting(name, original, *args):
        calls.append(name)
        return original(*args)

    for name in names:
        monkeypatch.setattr(owner, name, functools.partial(counting, name, getattr(owner, name)))
    return calls


def trainer(device):
    froog.random.seed(0)
    model = models.ConvNet((1, 12, 12)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    @froog.jit
    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    rng = np.random.default_rng(0)
    batch = rng.standard_normal((6, 1, 12, 12), np.float32), rng.integers(10, size=6)
    x, y = (Tensor(array, device=device, requires_grad=False) for array in batch)
    return lambda: step(x, y)


def test_training_equals_the_cpu_and_replays_without_reads_or_new_resources(backend, monkeypatch):
    on_cpu, step = trainer("cpu"), trainer(backend.name)
    expected = [on_cpu().item() for _ in range(9)]
    losses = [step().item() for _ in range(5)]
    watched = [name for name in ("read", "commands", "bind_group") if hasattr(backend, name)]
    calls, created = counted(monkeypatch, backend, *watched), counted(monkeypatch, backend.pool, "create")
    for _ in range(3):
        step()
    last = step()
    assert calls == created == []
    assert [*losses, last.item()] == pytest.approx([*expected[:5], expected[-1]], rel=2e-3)


def test_views_at_any_offset_are_read_and_computed_on(backend, mode):
    size = 4 * backend.target.units * backend.target.threads  # large enough for vector loads
    array = np.arange(size + 8, dtype=np.float32)
    x, double = Tensor(array, device=backend.name, requires_grad=False), mode(lambda x: x + x)
    for view in (slice(0, size), slice(1, size + 1), slice(4, size + 4), slice(size, 0, -1)):
        np.testing.assert_array_equal(x[view].numpy(), array[view])
        np.testing.assert_array_equal(double(x[view]).numpy(), 2 * array[view])


def test_memory_is_reused_even_after_dying_in_a_cycle(backend):
    cycle = [backend.upload(np.zeros(12_345, np.float32))]
    cycle.append(cycle)
    address = id(cycle[0].allocation.memory)
    del cycle
    gc.collect()
    again = [backend.upload(np.ones(12_345, np.float32)) for _ in range(len(backend.pool.idle[53_248]))]
    assert address in [id(buffer.allocation.memory) for buffer in again]
    assert all(np.asarray(buffer).all() for buffer in again)


def test_too_large_a_tensor_is_refused(backend):
    with pytest.raises(froog.DeviceError, match="bytes are needed in one piece"):
        backend.empty((2**41,), froog.float32)


def test_a_bad_index_is_reported_once(backend):
    x = Tensor([1.0, 2.0, 3.0], device=backend.name)
    with pytest.raises(IndexError, match=f"index {-(2**40)} is out of range"):
        x[Tensor(np.array([0, -(2**40)]), device=backend.name)].numpy()
    assert x.numpy().tolist() == [1, 2, 3]


def test_products_are_not_contracted_into_sums(backend):
    a, b = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
    tensors = [Tensor(x, device=backend.name) for x in (a, b, a * b)]
    assert not froog.jit(lambda a, b, product: a * b - product)(*tensors).numpy().any()


def test_drivers_do_not_apply_the_algebra_of_real_numbers(backend):
    def identities(x):
        return froog.stack([x - x, x * 0, 0 / x, x.sqrt() * x.sqrt(), (x + 1e10) - 1e10])

    array = np.array([np.nan, np.inf, 0, 1, -4], np.float32)
    found = froog.jit(identities)(Tensor(array, device=backend.name, requires_grad=False))
    np.testing.assert_allclose(found.numpy(), identities(Tensor(array)).numpy(), rtol=1e-6)


SCALE = {
    "opencl": "kernel void scale(global float *x, float by) { x[get_global_id(0)] *= by; }",
    "webgpu": """
        @group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<uniform> by: f32;
        @compute @workgroup_size(2) fn scale(@builtin(global_invocation_id) i: vec3<u32>) {
            x[i.x] *= by;
        }""",
}


def test_kernels_from_users_take_numbers_and_name_mistakes(backend):
    device = froog.Device(backend.name)
    kernel, buffer = device.compile_kernel(SCALE[backend.name], "scale"), device.upload_tensor([1, 2, 3, 4])
    device.execute_kernel(kernel, (4,), None, [buffer, 2.5])
    assert device.download_tensor(buffer).tolist() == [2.5, 5, 7.5, 10]
    for source, name in [("not a kernel", "scale"), (SCALE[backend.name], "other")]:
        with pytest.raises(froog.DeviceError, match="compile_kernel"):
            device.compile_kernel(source, name)
    for group, arguments in [((2,), [buffer]), ((2,), [np.ones(4), 1.0]), ((2**20,), [buffer, 1.0])]:
        with pytest.raises(froog.DeviceError, match="execute_kernel"):
            device.execute_kernel(kernel, (4,), group, arguments)
    for grid in [(), (-4,), (4, 1, 1, 1), (2**40,)]:
        with pytest.raises(froog.DeviceError, match="the grid must be one to three sizes"):
            device.execute_kernel(kernel, grid, None, [buffer, 1.0])
    with pytest.raises(froog.DeviceError, match="must come from compile_kernel"):
        device.execute_kernel(SCALE[backend.name], (4,), None, [buffer, 1.0])


def test_webgpu_refuses_a_users_launch_that_it_cannot_honour():
    device = froog.Device(opened("webgpu").name)
    kernel, buffer = device.compile_kernel(SCALE["webgpu"], "scale"), device.upload_tensor([1, 2, 3, 4])
    with pytest.raises(froog.DeviceError, match="no float64"):
        device.execute_kernel(kernel, (4,), None, [buffer, np.float64(2)])
    with pytest.raises(froog.DeviceError, match="65535"):
        device.execute_kernel(kernel, (2**20,), None, [buffer, 2.0])
    assert device.download_tensor(buffer).tolist() == [1, 2, 3, 4]


def test_debug_prints_each_new_kernel_once(backend, monkeypatch, capfd):
    x = Tensor(np.ones(4321, np.float32), device=backend.name, requires_grad=False)
    monkeypatch.setenv("DEBUG", "1")
    first, second = (froog.jit(lambda x: x * x - x) for _ in range(2))
    first(x)
    assert first.source() in capfd.readouterr().err and "4321" in first.source()
    second(x)
    assert capfd.readouterr().err == ""


def test_a_forked_child_is_told_why_it_cannot_use_the_device(backend, monkeypatch):
    x = Tensor([1.0], device=backend.name)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(froog.DeviceError, match="forked.*spawn"):
        x.numpy()


def test_a_device_that_is_not_there_is_named(backend):
    with pytest.raises(froog.DeviceError, match=f"{backend.name}:99 does not exist"):
        devices.get(f"{backend.name}:99")


def test_opening_prints_nothing_and_an_emulator_is_never_the_best(backend):
    code = f"import froog; print(froog.best_device(), froog.Tensor([1]).to('{backend.name}').item())"
    environment = {name: value for name, value in os.environ.items() if name != "FROOG_DEVICE"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.stderr == ""
    assert backend.is_accelerator or done.stdout.split()[0] != backend.name


def test_metal_needs_a_mac():
    opened("webgpu")
    if sys.platform != "darwin":
        with pytest.raises(froog.DeviceError, match="Metal needs a Mac"):
            Tensor([1.0]).to("metal")


def test_webgpu_refuses_float64_by_name():
    with pytest.raises(froog.DeviceError, match="float64"):
        Tensor(np.ones(2, np.float64), device=opened("webgpu").name, dtype=froog.float64)


def test_a_device_without_float64_refuses_it_inside_a_fused_kernel(backend, mode, monkeypatch):
    if backend.name == "opencl":
        monkeypatch.setattr(backend, "has_doubles", False)
    x = Tensor([[1.0, 2.0], [3.0, 4.0]], device=backend.name, requires_grad=False)
    for before in (lambda x: x, lambda x: x @ x):
        with pytest.raises(froog.DeviceError, match="no float64"):
            mode(lambda x, before=before: (before(x).astype("float64") + 1e10).astype("float32"))(x)


def test_webgpu_is_held_to_the_limits_of_apple_gpus():
    """wgpu validates every kernel and dispatch of every test against these."""
    limits = opened("webgpu").device.limits
    assert limits["max-storage-buffers-per-shader-stage"] == 8
    assert limits["max-compute-workgroup-storage-size"] <= 32768
    assert limits["max-compute-invocations-per-workgroup"] <= 1024
    assert limits["max-compute-workgroups-per-dimension"] <= 65535


def test_webgpu_splits_work_that_needs_more_buffers_or_groups_than_apple_allows():
    device = opened("webgpu").name
    parts = [Tensor(np.full(20_000, i, np.float32), device=device) for i in range(40)]
    total, sums = froog.jit(lambda *xs: (sum(xs), [froog.sum(xs[0] + x) for x in xs]))(*parts)
    assert set(total.numpy()) == {780} and [x.item() for x in sums] == [20_000 * i for i in range(40)]

    size = 65_536 * 256 + 3
    counting = froog.arange(size, dtype=froog.int32, device=device)
    assert counting[-300:].numpy().tolist() == list(range(size - 300, size))


def test_webgpu_shares_a_binding_among_more_partial_sums_than_apple_can_bind():
    array = np.random.default_rng(0).standard_normal(100_000, np.float32)

    def spread(x):
        return sum(froog.sum(abs(x - centre)) for centre in range(9)) + froog.sum(x > 0)

    jitted = froog.jit(spread)
    total = jitted(Tensor(array, device=opened("webgpu").name, requires_grad=False))
    assert total.item() == pytest.approx(spread(Tensor(array)).item(), rel=1e-5)
    assert "b8_first" in jitted.source()  # a ninth buffer


@pytest.fixture
def narrow_bindings(monkeypatch):
    """A WebGPU device that binds 4 KiB at a time. wgpu refuses any binding that is larger."""
    opened("webgpu")
    from froog.backends.webgpu import device

    monkeypatch.setitem(device.CEILINGS, "max-storage-buffer-binding-size", 4096)
    monkeypatch.setitem(device.CEILINGS, "max-storage-buffers-per-shader-stage", 29)
    backend = device.WebGpuBackend("webgpu", 0)
    assert backend.device.limits["max-storage-buffer-binding-size"] == 4096
    monkeypatch.setitem(devices._opened, "webgpu", backend)


def test_webgpu_trains_a_tensor_that_is_larger_than_a_binding(narrow_bindings, mode):
    rng = np.random.default_rng(0)
    start, tokens = rng.standard_normal((130, 20), np.float32), np.array([0, 129, 51, 52, 103, 51])

    def trained(device):
        table, ids = Tensor(start, device=device, requires_grad=True), Tensor(tokens, device=device)
        optimizer = optim.SGD([table], lr=0.1)

        @mode
        def step(ids):
            F.cross_entropy(table[ids] @ table.T / 20, ids).backward()
            optimizer.step()

        step(ids)
        step(ids)
        return table.numpy()

    np.testing.assert_allclose(trained("webgpu"), trained("cpu"), atol=1e-5)


def test_webgpu_binds_only_what_a_view_reaches_and_names_what_is_too_much(narrow_bindings):
    array = np.arange(50_000, dtype=np.float32)  # more than all bindings together
    x = Tensor(array, device="webgpu")
    for view in (slice(0, 1024), slice(40_063, 41_087), slice(49_999, 45_000, -3), slice(49_999, None)):
        np.testing.assert_array_equal((-x[view]).numpy(), -array[view])
    with pytest.raises(froog.DeviceError, match="400,000 bytes in all.* pieces of 4,096; use smaller"):
        froog.negative(x)


def test_a_gpu_that_two_apis_reach_is_listed_once(monkeypatch):
    opened("webgpu")
    from froog.backends.webgpu import device

    def adapter(api, model, kind="DiscreteGPU"):
        return SimpleNamespace(
            info={"backend_type": api, "vendor_id": 1, "device_id": model, "adapter_type": kind}
        )

    twins, only_direct = [adapter("Vulkan", 7), adapter("Vulkan", 7)], adapter("D3D12", 8, "IntegratedGPU")
    listed = [adapter("D3D12", 7), only_direct, adapter("D3D12", 7), *twins, adapter("OpenGL", 7)]
    monkeypatch.setattr(device.wgpu.gpu, "enumerate_adapters_sync", lambda: listed)
    assert device._adapters("webgpu") == [*twins, only_direct]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_wgsl_divides_64_bit_integers_without_the_operators_that_metal_refuses(dtype):
    opened("webgpu")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**63), 2**63, (2, 500)) >> rng.integers(64, size=(2, 500))).astype(dtype)
    a[:3], b[b == 0] = np.iinfo(dtype).min, 1
    divide = froog.jit(lambda a, b: (a // b, a % b))
    found = divide(froog.asarray(a, device="webgpu"), froog.asarray(b, device="webgpu"))
    np.testing.assert_array_equal([x.numpy() for x in found], np.divmod(a, b))
    assert not re.search(r"[iu]64 = \w+ [/%]", divide.source())
