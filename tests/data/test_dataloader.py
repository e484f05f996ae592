"""DataLoader, its data sets and its workers."""

import collections
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import pytest

import froog
from froog import data, nn

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
Pair = collections.namedtuple("Pair", "text weight")


class Made(data.Dataset[int]):
    def __init__(self, make, count=10):
        super().__init__()
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter(range(7)[worker.id :: worker.num_workers] if worker else range(7))


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert not multiprocessing.active_children()


def listed(loader):
    return [[part.tolist() for part in batch] for batch in loader]


@pytest.mark.parametrize("workers", [0, 2])
def test_nested_examples(workers):
    examples = Made(lambda i: {"x": (froog.Tensor([i, i]), np.uint8(i)), "pair": Pair(str(i), i / 2)})
    loader = data.DataLoader(examples, 4, num_workers=workers, drop_last=True)
    _, batch = loader
    (x, y), pair = batch["x"], batch["pair"]
    assert len(loader) == 2 and x.tolist() == [[i, i] for i in range(4, 8)] and not x.requires_grad
    assert (y.dtype, pair.text, pair.weight.tolist()) == (froog.uint8, [*"4567"], [2, 2.5, 3, 3.5])


def test_a_seed_fixes_order_and_draws_for_any_number_of_workers():
    examples = Made(lambda i: (i, np.random.rand(), random.random(), froog.random.uniform()))
    loaders = [data.DataLoader(examples, 3, True, num_workers=workers, seed=1) for workers in (0, 1, 3)]
    before = np.random.get_state()[1].copy()
    first, second = ([listed(loader) for loader in loaders] for _ in range(2))
    assert first[0] == first[1] == first[2] != second[0] == second[1] == second[2]
    assert sorted(i for batch in first[0] for i in batch[0]) == [*range(10)]
    assert len({x for batch in first[0] + second[0] for part in batch[1:] for x in part}) == 60
    np.testing.assert_array_equal(np.random.get_state()[1], before)


def test_froogs_seed_fixes_a_loader_without_one():
    loader, epochs = data.DataLoader(data.TensorDataset(np.arange(20)), 20, shuffle=True), []
    for seed in 1, 1, 2:
        froog.seed(seed)
        epochs.append(listed(loader))
    assert epochs[0] == epochs[1] != epochs[2]


def test_samplers_collate_fn_and_streams():
    ragged = [[1], [2, 3], [4, 5, 6]]
    loader = data.DataLoader(
        ragged, batch_sampler=[[1, 0]], collate_fn=nn.utils.rnn.pad_sequence, num_workers=1
    )
    assert [batch.tolist() for batch in loader] == [[[2, 1], [3, 0]]]
    assert list(data.DataLoader(ragged, None, sampler=np.array([2, 2]))) == [ragged[2]] * 2
    assert [x.tolist() for x in data.DataLoader(Stream(), 3, num_workers=2)] == [[0, 2, 4], [1, 3, 5], [6]]
    assert [x.tolist() for x in data.DataLoader(Stream(), 3, drop_last=True)] == [[0, 1, 2], [3, 4, 5]]


def test_spawned_workers():
    examples = data.TensorDataset(np.arange(3), froog.ones(3))
    loader = data.DataLoader(examples, 2, num_workers=1, multiprocessing_context="spawn")
    assert listed(loader) == [[[0, 1], [1, 1]], [[2], [1]]]


def die_in_the_middle_of_an_answer():
    threading.Timer(0.05, os._exit, [9]).start()
    return np.zeros(10**6)


@pytest.mark.parametrize(
    "fail, kind, message",
    [
        (lambda: {}["label"], KeyError, r"(?s)worker 1 failed:\n.*test_dataloader.py.*KeyError: 'label'"),
        (lambda: b"\xff".decode(), RuntimeError, "UnicodeDecodeError"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (lambda: threading.Lock(), TypeError, "pickle"),
        (lambda: os._exit(3), RuntimeError, "worker 1 died .exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "worker 1 died .signal 9"),
        (die_in_the_middle_of_an_answer, RuntimeError, "worker 1 died .exit code 9"),
    ],
)
def test_a_failing_worker_is_reported(fail, kind, message):
    def make(index):
        time.sleep(1 if index == 0 and fail is die_in_the_middle_of_an_answer else 0)
        return fail() if index == 1 else index

    with pytest.raises(kind, match=message):
        list(data.DataLoader(Made(make), num_workers=2, collate_fn=list))


def test_a_stuck_worker_times_out_and_a_loop_may_be_left():
    with pytest.raises(RuntimeError, match="timed out"):
        list(data.DataLoader(Made(lambda _: time.sleep(60)), num_workers=1, timeout=0.1))
    for _ in data.DataLoader(Made(lambda _: np.zeros(10**6)), num_workers=2):
        break


def test_random_split_deals_every_example_once():
    examples = data.TensorDataset(np.arange(5)) + data.TensorDataset(np.arange(5, 11))
    parts = data.random_split(examples, [0.5, 0.25, 0.25], seed=0)
    assert [*map(len, parts)] == [6, 3, 2] and parts[0].indices == data.random_split(
        examples, [6, 5], seed=0
    )[0].indices
    assert sorted(x.item() for part in parts for (x,) in data.DataLoader(part)) == [*range(11)]


def test_dataset_is_still_the_tuple_of_four_arrays():
    arrays = pickle.loads(pickle.dumps(data.Dataset(1, 2, 3, test_labels=4)))
    assert arrays == (1, 2, 3, 4) and arrays._replace(train_labels=0).train_labels == 0
    assert isinstance(Made(str), data.Dataset) and isinstance(Stream(), data.Dataset)
    assert not isinstance(Made(str), tuple)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: data.DataLoader([1], batch_size=0), "batch_size"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "at most one"),
        (lambda: data.DataLoader(3), "__getitem__"),
        (lambda: data.DataLoader(data.Dataset(1, 2, 3, 4)), "TensorDataset"),
        (lambda: data.DataLoader([1], generator=None), "seed="),
        (lambda: list(data.DataLoader([np.ones(1), np.ones(2)], 2)), "pad_sequence"),
        (lambda: list(data.DataLoader([None])), "NoneType"),
        (lambda: data.TensorDataset([1], [1, 2]), "same number of rows"),
        (lambda: data.random_split([1, 2, 3], [1, 1]), "add up"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
