"""What the ranks of test_distributed.py run: `python distributed_programs.py FUNCTION [ARGUMENT...]`."""

import copy
import ctypes
import os
import signal
import sys
import warnings
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

import froog
from froog import Tensor, distributed, nn, optim
from froog.backends.cpu import threads
from froog.core import devices
from froog.distributed import parallel
from froog.nn import functional as F

if os.environ.get("EMULATE_CUDA"):
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    import cuda_emulator  # noqa: F401

    from froog.backends.cuda import nccl

    def _copy(source, target, count, kind, *_):
        ctypes.memmove(target, source, count.value * {1: 1, 7: 4}[kind.value])

    # With one rank, each of NCCL's collectives is a copy.
    nccl.load_library = lambda name: mock.Mock(
        ncclGetUniqueId=lambda *_: 0,
        ncclCommInitRank=lambda *_: 0,
        **dict.fromkeys(["ncclAllReduce", "ncclBroadcast", "ncclAllGather"], _copy),
    )

RANK, SIZE = distributed.rank(), distributed.size()
MODES = (lambda function: function, froog.jit)


def collectives_in_pieces(device):
    with mock.patch("froog.distributed.collectives._MOST_BYTES", 16):
        collectives(device)


def collectives(device):
    def exchange(x):
        distributed.barrier()
        reduced = [distributed.all_reduce(x.T, op).T for op in ("sum", "mean", "max", "min")]
        return *reduced, distributed.broadcast(x, root=SIZE - 1), distributed.all_gather(x[1, ::2])

    for mode in MODES:
        function = mode(exchange)
        for seed in range(3):
            every = np.random.default_rng(seed).standard_normal((SIZE, 3, 5), np.float32)
            every[seed % SIZE, 0, 0] = np.nan
            expected = every.sum(0), every.mean(0), every.max(0), every.min(0), every[-1], every[:, 1, ::2]
            for found, wanted in zip(function(Tensor(every[RANK], device=device)), expected, strict=True):
                assert (found.device, found.shape, found.requires_grad) == (device, wanted.shape, False)
                assert_allclose(found.numpy(), wanted, atol=1e-6)


def dtypes_and_shapes():
    for dtype in ("bool", "uint8", "int16", "int64", "float16", froog.bfloat16, "float64"):
        for shape in ((), (0, 2), (3,)):
            every = (np.arange(SIZE).reshape(-1, *[1] * len(shape)) + np.zeros(shape)).astype(dtype)
            x = Tensor(every[RANK])
            assert distributed.all_gather(x).dtype == distributed.broadcast(x).dtype == every.dtype
            assert_array_equal(distributed.all_gather(x).numpy(), every)
            assert_array_equal(distributed.broadcast(x, SIZE - 1).numpy(), every[-1])
            assert_array_equal(distributed.all_reduce(x).numpy(), every.astype(float).sum(0))
    assert distributed.all_reduce(2**60 + RANK).item() == sum(2**60 + rank for rank in range(SIZE))

    total = Tensor([1.0, 2.0], requires_grad=False)
    add_up = froog.jit(lambda: total.assign(distributed.all_reduce(total)))
    add_up(), add_up()
    assert total.tolist() == [SIZE**2, 2 * SIZE**2]


def same_as_one_rank(device):
    """Batches of 13, 13 and 1, so shares differ, and the last leaves all ranks but one with nothing."""
    rng = np.random.default_rng(0)
    data = rng.standard_normal((27, 1, 6, 6), np.float32), rng.integers(3, size=27)
    parallel._BUCKET_BYTES = 200

    def train(mode, together):
        froog.seed(RANK if together else 0)
        model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)).to(device)
        opt = optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
        opt = distributed.DataParallel(opt, model) if together else opt
        schedule = optim.StepLR(opt, 2, 0.5)
        loader = (distributed if together else froog.data).batches(*data, size=13, shuffle=True)

        @mode
        def step(x, y):
            F.cross_entropy(model(x.to(device)), y.to(device)).backward()
            opt.step(**({"rows": len(x)} if together else {}))
            schedule.step()

        for _ in range(2):
            for x, y in loader:
                step(x, y)
        return np.concatenate([p.numpy().ravel() for p in model.parameters()])

    expected = train(MODES[0], together=False)
    for mode in MODES:
        every = distributed.all_gather(train(mode, together=True)).numpy()
        assert (every == every[0]).all()
        assert_allclose(every[0], expected, atol=1e-5, rtol=0)


def unused_parameters_and_clipping():
    first_only, unused, everywhere = (Tensor([1.0]) for _ in range(3))
    opt = distributed.DataParallel(optim.SGD([first_only, unused, everywhere], lr=1.0, weight_decay=0.5))
    (everywhere * RANK + (first_only * SIZE if RANK == 0 else 0)).backward()
    opt.average_gradients()
    assert_allclose(optim.clip_grad_norm(opt.params, 100).item(), np.hypot(1, (SIZE - 1) / 2), 1e-6)
    opt.optimizer.step()
    assert_allclose([p.item() for p in opt.params], [-0.5, 1, 0.5 - (SIZE - 1) / 2], atol=1e-6)
    opt.lr = 0.25
    assert copy.deepcopy(opt).optimizer.state_dict()["param_groups"][0]["lr"] == 0.25


def batch_norm_and_dropout():
    model = nn.BatchNorm1d(1, momentum=1.0)
    model.running_mean.assign([RANK + 5.0])
    opt = distributed.DataParallel(optim.SGD(model.parameters(), lr=0.1), model)
    x = Tensor([[1.0], [3.0]])[: 2 if RANK == 0 else 0]
    model(x).mean().backward()
    opt.step(rows=len(x))
    opt.average_buffers()
    assert_allclose([model.bias.item(), model.running_mean.item()], [-0.1, (2 + 5 * (SIZE - 1)) / SIZE], 1e-6)

    for mode in MODES:
        froog.seed(0)
        masks = distributed.all_gather(mode(F.dropout)(froog.ones((64,)))).tolist()
        assert len(set(map(tuple, masks))) == SIZE


def mistakes():
    if SIZE == 1:
        return
    with assert_raises_regex(RuntimeError, r"rank 0 is at all_reduce of float32 \(1,\); rank 1 .* \(2,\)"):
        distributed.all_reduce(froog.ones((RANK + 1,)))
    with assert_raises_regex(RuntimeError, "rank 0 is at batches of 8 rows"):
        distributed.batches(np.zeros(8 + RANK), size=4)
    with assert_raises_regex(ValueError, "cannot share a batch of 1"):
        distributed.batches(np.zeros(8), size=1)
    w = Tensor([1.0])
    opt = distributed.DataParallel(optim.SGD([w], lr=0.1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in distributed.batches(np.ones(2 * SIZE + 1, np.float32), size=SIZE):
            (w * x).sum().backward()
            opt.step()
    assert len(caught) == 1 and "rows=len(x)" in str(caught[0].message)


def everything():
    assert distributed.local_rank() == RANK
    assert threads.count() == max(1, min(threads._cores(), threads._quota()) // SIZE)
    on_device("cpu")
    dtypes_and_shapes()
    unused_parameters_and_clipping()
    batch_norm_and_dropout()
    mistakes()
    assert ("mpi4py" in sys.modules) == (SIZE > 1)


def on_device(kind):
    collectives(distributed.device(kind))
    same_as_one_rank(distributed.device(kind))


def nccl_alone():
    """One rank has nothing to exchange, so this goes below the public functions."""
    from froog.distributed.collectives import Exchange, _nccl

    def exchange(x):
        kinds = "all_reduce", "broadcast", "all_gather"
        return [Exchange(kind, x.shape, x.dtype).apply(x * 2) + 1 for kind in kinds]

    assert _nccl(devices.get("cuda").gpu) is not None
    for mode in MODES:
        function = mode(exchange)
        for start in range(4):
            x = np.arange(start, start + 1000, dtype=np.float32)
            for found in function(Tensor(x, device="cuda")):
                assert_array_equal(found.numpy().ravel(), 2 * x + 1)


def fail(how):
    a, b = Tensor([1.0]), Tensor([1.0])
    opt = distributed.DataParallel(optim.SGD([a, b], lr=0.1))
    if RANK == 1 and how == "raise":
        raise KeyError("the cause")
    if RANK == 1 and how == "exit":
        sys.exit(3)
    if RANK == 1 and how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)

    def step():
        (a * 2 if RANK == 1 else a * b).backward()
        opt.step()

    (froog.jit(step) if how == "branch" else step)()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print(f"rank {RANK} passed", flush=True)
