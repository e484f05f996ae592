"""The interface of froog 0.5, a test for each part of it, and small programs in its style."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import need

import froog
import froog.gradcheck
from froog import optim
from froog.gpu.buffer_utils import get_buffer_data
from froog.ops import BatchNorm2D, DropoutLayer, Linear, swish
from froog.tensor import Tensor
from froog.utils import col2im, fetch_mnist, im2col, mask_like

torch = need("torch")
TF = torch.nn.functional


def randn(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(get_buffer_data(got), expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.fixture(autouse=True)
def _no_device_chosen(monkeypatch):
    monkeypatch.setattr("froog.core.devices.chosen", None)


def test_data_is_the_live_array():
    array = np.arange(3.0)
    t = Tensor(array)
    assert t.data is array and t.dtype == np.float64 and Tensor([1, 2]).dtype == np.float32
    assert Tensor(array.astype(">f4")).dtype == np.float32
    t.data[:] = 5
    assert (t + 1).tolist() == [6, 6, 6]
    t.data = np.ones(2, np.float32)
    assert t.shape == (2,) and t.sum().item() == 2


def test_grad_is_a_tensor_and_seeds_backward():
    x = Tensor([1, 2])
    y = x.mul(x)
    y.grad = Tensor([1, 10])
    y.backward()
    assert isinstance(x.grad, Tensor) and x.grad.data.tolist() == [2, 40]


def test_properties():
    t = Tensor([[1, 2, 3]])
    assert (t.shape, t.size, t.ndim, t.dtype, t.gpu, t.is_gpu) == ((1, 3), 3, 2, np.float32, False, False)
    assert t.transpose.shape == (3, 1)
    with pytest.raises(TypeError, match="permute_dims"):
        t.transpose(0, 1)


def test_constructors():
    close(Tensor.zeros(2, 3), np.zeros((2, 3), np.float32))
    close(Tensor.ones(2), np.ones(2, np.float32))
    close(Tensor.eye(2), np.eye(2, dtype=np.float32))
    close(Tensor.arange(1, 7, 2), np.arange(1, 7, 2, dtype=np.float32))
    drawn = Tensor.randn(2, 3)
    np.random.seed(0)
    close(drawn, randn(2, 3))


IMAGES = (2, 4, 5, 6)
METHODS = [
    *[(name, [(3, 4), (1, 4)], {}, getattr(torch, name)) for name in ("add", "sub", "mul", "div", "pow")],
    *[(name, [(3, 4), (4, 2)], {}, torch.matmul) for name in ("dot", "matmul")],
    *[(name, [(3, 4)], {}, getattr(torch, name)) for name in ("sqrt", "relu", "sigmoid", "flatten")],
    ("logsoftmax", [(3, 4)], {}, lambda x: x.log_softmax(1)),
    ("sum", [(3, 4)], {}, lambda x: x.sum()[None]),
    ("mean", [(3, 4)], {}, lambda x: x.mean()[None]),
    ("reshape", [(3, 4)], {"shape": (-1, 2)}, lambda x: x.reshape(-1, 2)),
    ("squeeze", [(3, 1)], {"dim": 1}, lambda x: x.squeeze(1)),
    ("unsqueeze", [(3,)], {"dim": 0}, lambda x: x[None]),
    ("pad2d", [IMAGES], {"padding": (1, 2, 3, 4)}, lambda x: TF.pad(x, (3, 4, 1, 2))),
    (
        "conv2d",
        [IMAGES, (6, 2, 3, 2)],
        {"stride": 2, "groups": 2},
        lambda x, w: TF.conv2d(x, w, None, 2, 0, 1, 2),
    ),
    ("im2col2dconv", [IMAGES, (3, 4, 3, 2)], {}, TF.conv2d),
    ("max_pool2d", [IMAGES], {}, lambda x: TF.max_pool2d(x, 2)),
    ("avg_pool2d", [IMAGES], {"kernel_size": (2, 3)}, lambda x: TF.avg_pool2d(x, (2, 3))),
    ("dropout", [(3, 4)], {"p": 0.5, "training": False}, lambda x: x * 1),
]


@pytest.mark.parametrize("name, shapes, options, reference", METHODS, ids=[case[0] for case in METHODS])
def test_methods_unbound_with_their_gradients(name, shapes, options, reference, device):
    arrays = [
        np.abs(randn(*shape)) + 0.5 if name in ("sqrt", "pow", "div") else randn(*shape) for shape in shapes
    ]
    ours, theirs = (
        [Tensor(a, device=device) for a in arrays],
        [torch.tensor(a, requires_grad=True) for a in arrays],
    )
    out, expected = getattr(Tensor, name)(*ours, **options), reference(*theirs)
    close(out, expected.detach().numpy())
    out.mul(out).mean().backward()
    (expected * expected).mean().backward()
    for a, b in zip(ours, theirs):
        close(a.grad, b.grad.numpy(), 1e-4)


def test_conversions():
    t = Tensor([0, 1.5, 2, 3])
    assert t.view(2, 2).shape == (2, 2) and froog.sum(t).shape == () and not t.detach().requires_grad
    assert t.to_int().tolist() == [0, 1, 2, 3] and t.to_bool().tolist() == [False, True, True, True]
    assert t.to_int().to_float().dtype == np.float32 and t.to_cpu().cpu().tolist() == t.tolist()
    t.assign(Tensor.ones(4))
    assert t.tolist() == [1] * 4 and set(Tensor.ones(100).dropout().tolist()) == {0, 2}


def test_habits():
    t = same = Tensor([3, 4])
    loss = t.mul(t).sum()
    loss.backward()
    loss.backward()
    t -= t.grad
    assert t is same and t.tolist() == [-3, -4] and t
    assert len({t, same, Tensor([-3, -4])}) == 2
    for clone in (copy.deepcopy(t), pickle.loads(pickle.dumps(t))):
        assert clone.tolist() == [-3, -4] and not np.shares_memory(clone.data, t.data)


def test_ops():
    w = Linear(50, 8)
    assert (type(w), w.shape, w.dtype) == (np.ndarray, (50, 8), np.float32) and 0.045 < np.abs(
        w
    ).max() <= 0.05
    assert (froog.nn.swish, froog.nn.BatchNorm2D, froog.utils.Linear) == (swish, BatchNorm2D, Linear)
    x = randn(*IMAGES)
    close(swish(Tensor(x)), TF.silu(torch.tensor(x)).numpy())
    norm = BatchNorm2D(4)
    norm.running_mean.data[:], norm.running_var.data[:], norm.weight.data[:], norm.bias.data[:] = 1, 4, 3, 5
    close(norm(Tensor(x)), (x - 1) / 4.001**0.5 * 3 + 5)
    assert norm.num_batches_tracked.item() == 0
    layer = DropoutLayer(0.75)
    assert set(layer(Tensor.ones(100)).tolist()) == {0, 4}
    layer.training = False
    close(layer(Tensor(x)), x)


@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda p: optim.SGD(p), [1 - 0.1, 1 + 0.002]),
        (lambda p: optim.SGD(p, 0.1, 0, 5), [0.5, 1.2]),
        (lambda p: optim.SGD(p, 0.1, 0.5), [-9.05, 1.15]),
        (lambda p: optim.Adam(p, 0.1, 0.9, 0.999, 1e-8, 10.0), [0.9, 1.1]),
        (lambda p: optim.Adam(p, lr=0.1, b1=0.5, b2=0.5, max_grad=0), [0.9, 1.1]),
        (lambda p: optim.RMSprop(p, 0.75, 0.1), [0.8, 1.2]),
    ],
)
def test_optimizers(make, expected):
    w = Tensor([1, 1])
    optimizer = make([w])
    w.grad = Tensor([100, -2])
    optimizer.step()
    close(w, np.float32(expected))
    assert w.grad.tolist() == [100, -2]


def test_an_optimizer_of_ones_own():
    class Sign(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params)
            self.lr = lr

        def step(self):
            for t in self.params:
                t.data -= self.lr * np.sign(t.grad.data)

    w = Tensor([3, -2])
    optimizer = Sign([w], 0.5)
    for _ in range(2):
        w.mul(w).sum().backward()
        optimizer.step()
    assert w.tolist() == [2, -1]


@pytest.mark.parametrize("module", ["gradient", "gradcheck"])
def test_jacobians(module):
    module, x, w = getattr(froog, module), randn(2, 5), randn(5, 3)
    weight = Tensor(w)
    expected = torch.func.jacrev(lambda x: (x @ torch.tensor(w)).relu().log_softmax(1))(torch.tensor(x))

    def f(x):
        return x.dot(weight).relu().logsoftmax()

    for jacobian in (module.jacobian, module.numerical_jacobian):
        np.testing.assert_allclose(jacobian(f, Tensor(x)), expected.reshape(6, 10), atol=1e-5)
    assert module.gradcheck(f, Tensor(x)) is True and weight.grad is None


def test_utils():
    assert mask_like(np.ones((2, 2), np.float32), 1, 0.5).tolist() == [[0, 0.5], [0, 0]]
    x = randn(*IMAGES)
    patches = TF.unfold(torch.tensor(x), (3, 2))
    close(im2col(x, 3, 2), patches.mT.reshape(-1, 24).numpy())
    close(col2im(im2col(x, 3, 2), 3, 2, 5, 6), TF.fold(patches, (5, 6), (3, 2)).numpy())


@pytest.fixture
def mnist(monkeypatch):
    monkeypatch.setattr(froog.data, "mnist", froog.data.digits)  # the sample that comes with froog
    return fetch_mnist()


def test_fetch_mnist(mnist):
    for images, labels in (mnist[:2], mnist[2:]):
        assert (images.shape, images.dtype, labels.dtype) == ((len(labels), 784), np.float32, np.int8)
        assert (images.min(), images.max()) == (0, 255) and (images == images.astype(np.uint8)).all()


def test_the_device_functions(device):
    froog.set_device(device.title())
    chosen, array = froog.get_device(), randn(2, 3)
    assert (
        chosen.name.upper() == device.upper() and isinstance(chosen, froog.Device) and chosen.is_available()
    )
    assert device.upper().partition(":")[0] in froog.get_available_devices()
    assert chosen.get_capabilities()["name"] == chosen.name and Tensor(array, gpu=True).device == device
    buffer = froog.upload_tensor(array)
    froog.synchronize()
    assert froog.is_buffer(buffer) == (device != "cpu")
    for download in (froog.download_tensor, chosen.download_tensor, get_buffer_data):
        close(download(buffer), array)
    assert froog.allocate_buffer((2, 3), np.int32).dtype == np.int32
    memory = chosen.allocate_memory(10)
    assert chosen.download_tensor(memory).nbytes == 12
    chosen.free_memory(memory)
    assert all(getattr(froog, name) is getattr(froog.gpu, name) for name in froog.gpu.__all__)
    assert froog.gpu.metal.MetalDevice is froog.MetalDevice


KERNELS = {
    "opencl": "__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }",
    "cuda": 'extern "C" __global__ void twice(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }',
    "webgpu": "@group(0) @binding(0) var<storage, read_write> x: array<f32>;\n"
    "@compute @workgroup_size(2) fn twice(@builtin(global_invocation_id) i: vec3<u32>) { x[i.x] *= 2.0; }",
}


def test_kernels_of_ones_own(device):
    chosen, kind = froog.Device(device), device.partition(":")[0].replace("metal", "webgpu")
    if kind == "cpu":
        with pytest.raises(RuntimeError, match="compile_kernel"):
            chosen.compile_kernel("", "twice")
        return
    buffer = chosen.upload_tensor([1, 2, 3, 4])
    chosen.execute_kernel(chosen.compile_kernel(KERNELS[kind], "twice"), (4,), (2,), [buffer])
    chosen.synchronize()
    assert chosen.download_tensor(buffer).tolist() == [2, 4, 6, 8]


def test_without_a_gpu():
    with pytest.warns(UserWarning, match="abacus"):
        froog.set_device("abacus")
    t = Tensor([1, 2], gpu=True)
    t.gpu_()
    assert froog.get_device().name == "CPU" and not t.gpu and isinstance(t.data, np.ndarray)
    with pytest.raises(RuntimeError):
        t.to_gpu()
    assert froog.Device("abacus").get_capabilities() == {"name": "ABACUS", "available": False}


@pytest.mark.parametrize("variable", ["CPU", "OPENCL", "METAL"])
def test_the_environment_chooses_the_device(variable, monkeypatch):
    monkeypatch.delenv("FROOG_DEVICE", raising=False)
    monkeypatch.setenv(variable, "1")
    if variable in froog.get_available_devices():
        assert froog.get_device().name.upper() == variable
    else:
        with pytest.raises(RuntimeError, match=f"(?i){variable}"):
            froog.get_device()


def test_the_environment_turns_on_notes():
    program = "import froog, numpy; froog.jit(lambda x: x * x + 1)(froog.Tensor(numpy.ones(3)))"

    def output(**variables):
        environment = {**os.environ, "DEBUG": "0", "WARNING": "0", **variables}
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, check=True
        )
        return done.stdout + done.stderr

    assert not output() and output(DEBUG="1") and b"not float32" in output(WARNING="1")


class Perceptron:
    def __init__(self):
        self.l1, self.l2 = Tensor(Linear(784, 64)), Tensor(Linear(64, 10))

    def forward(self, x):
        return x.dot(self.l1).relu().dot(self.l2).logsoftmax()


class Convolutional:
    def __init__(self):
        self.c1, self.l1 = Tensor(Linear(8, 1, 5, 5)), Tensor(Linear(8 * 12 * 12, 10))

    def forward(self, x):
        x.data = x.data.reshape((-1, 1, 28, 28))
        x = x.conv2d(self.c1).relu().max_pool2d()
        return x.reshape(shape=[x.shape[0], -1]).dot(self.l1).logsoftmax()


@pytest.mark.parametrize("network", [Perceptron, Convolutional])
def test_a_whole_program_learns_digits(network, mnist):
    X_train, Y_train, X_test, Y_test = mnist
    model = network()
    optimizer = optim.Adam(list(vars(model).values()), lr=0.001)
    for _ in range(80):
        sample = np.random.randint(0, X_train.shape[0], size=32)
        y = np.zeros((32, 10), np.float32)
        y[range(32), Y_train[sample]] = -10.0
        loss = model.forward(Tensor(X_train[sample])).mul(Tensor(y)).mean()
        loss.backward()
        optimizer.step()
    assert loss.data[0] < 1
    assert (np.argmax(model.forward(Tensor(X_test)).data, axis=1) == Y_test).mean() > 0.8
