import collections
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import Tensor
from froog.formats import _metadata

torch = need("torch")
safetensors_torch = need("safetensors.torch")

DTYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.bin"


@pytest.fixture(params=["zip", "legacy"])
def torch_save(request):
    return lambda state, path, **options: torch.save(
        state, path, _use_new_zipfile_serialization=request.param == "zip", **options
    )


def nested_state():
    return {
        "model": {"w": Tensor([[1, 2], [3, 4]]), "half": Tensor([1.5], dtype="bfloat16")},
        "model.w": Tensor(np.int64(7)),
        "state": {0: {"step": 2**70}, (1, "a"): np.arange(3, dtype=np.uint8)},
        "groups": [{"lr": 0.1, "betas": (0.9, 0.999), "limit": float("inf"), "on": True, "name": "é"}],
        "rest": [None, b"\x00\xff", np.float32(0.1), {}, [], ()],
    }


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b)
    elif isinstance(expected, (Tensor, np.ndarray)):
        assert (got.shape, got.dtype, got.tolist()) == (expected.shape, expected.dtype, expected.tolist())
    else:
        assert got == expected


def assert_like_torch(got, expected):
    assert got.keys() == expected.keys()
    for name, tensor in expected.items():
        assert f"torch.{got[name].dtype}" == str(tensor.dtype), name
        assert (got[name].shape, got[name].tolist()) == (tensor.shape, tensor.tolist()), name


def every_kind():
    values = torch.arange(24.0).reshape(2, 3, 4) / 2
    state = {name: values.to(getattr(torch, name)) for name in DTYPES}
    return state | {"scalar": torch.tensor(3.5), "empty": torch.zeros(0, 3)}


def test_safetensors_both_ways(path):
    state = every_kind()
    safetensors_torch.save_file(state, path, {"format": "pt"})
    loaded = froog.load(path)
    assert_like_torch(loaded, state)
    assert _metadata(path) == {"format": "pt"}
    froog.save(loaded, path)
    assert_like_torch(loaded, safetensors_torch.load_file(path))
    assert b"__metadata__" not in path.read_bytes()


def test_any_memory_layout_is_saved_exactly(path, device):
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    state = {"t": Tensor(a).to(device).T, "r": Tensor(a[::-1]), "b": Tensor(np.broadcast_to(a, (2, 2, 3)))}
    froog.save(state, path)
    assert_like_torch(state, safetensors_torch.load_file(path))
    froog.save([a.astype(">f4")], path)
    assert_same(froog.load(path), [a])


@pytest.mark.parametrize("state", [nested_state(), {}, Tensor([1]), {"__metadata__": Tensor([1])}, [1, 2]])
def test_nested_state_comes_back(path, state):
    froog.save(state, path, {"note": "hello"})
    assert_same(froog.load(path), state)
    assert _metadata(path) == {"note": "hello"}
    safetensors_torch.load_file(path)


def test_a_file_of_version_1_still_loads():
    assert_same(froog.load(Path(__file__).parents[1] / "files" / "state-v1.safetensors"), nested_state())


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    froog.save({"w": Tensor([1])}, path)
    before, loop = path.read_bytes(), []
    loop.append(loop)
    with pytest.raises(TypeError, match=r"a\.0, a object"):
        froog.save({"a": [object()]}, path)
    with pytest.raises(ValueError, match="nested"):
        froog.save(loop, path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        froog.save({"w": Tensor([2])}, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path):
    path.touch()
    usual = path.stat().st_mode
    froog.save({}, path.with_name("new"))
    assert path.with_name("new").stat().st_mode == usual
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    froog.save([1], link)
    assert link.is_symlink() and froog.load(path) == [1] and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="absent/w"):
        froog.save({}, path.parent / "absent" / "w")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pytorch_files(path, torch_save, protocol):
    base = torch.arange(24.0).reshape(4, 6)
    state = every_kind() | {"t": base.T, "part": base[1:, ::2], "wide": base[0].expand(3, 6), "tied": base}
    state["parameter"] = torch.nn.Parameter(base)
    torch_save(state, path, pickle_protocol=protocol)
    assert_like_torch(froog.load(path), state)


def test_a_pytorch_training_checkpoint(path, torch_save):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    plain = {"size": torch.Size([2]), "tags": {"a"}, "raw": b"\xff", "none": b"", "keys": {(1, 2): None}}
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    torch_save({name: part.state_dict() for name, part in parts.items()} | {"plain": plain}, path)
    loaded = froog.load(path)
    assert_like_torch(loaded["model"], model.state_dict())
    assert_like_torch(loaded["optimizer"]["state"][0], optimizer.state_dict()["state"][0])
    assert loaded["optimizer"]["param_groups"] == optimizer.state_dict()["param_groups"]
    assert loaded["schedule"] == schedule.state_dict() and loaded["plain"] == plain


def test_a_pickle_that_names_anything_else_is_refused_unrun(path, torch_save):
    marker = path.with_name("ran")

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    others = {"mkdir": Call(), "ReLU": torch.nn.ReLU(), "class": collections.OrderedDict, "numpy": np.ones(1)}
    for named, state in others.items():
        torch_save({"w": torch.ones(1), "x": state}, path)
        with pytest.raises(ValueError, match=f"weights.bin.*({named}|whole model)"):
            froog.load(path)
    assert not marker.exists()


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def outlined(text):
    return with_header({"__metadata__": {"froog.state": text}})


BAD = {
    "it is empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"<!DOCTYPE html><html>",
    "not one that torch.save wrote": pickle.dumps({"a": 1}),
    "damaged": with_header({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}, b"1234"),
    "damaged ": (2**31).to_bytes(8, "little") + b"{}",
    "F8_E5M2": with_header({"w": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [0, 1]}}, b"1"),
    "version 2": outlined('{"version": 2, "state": []}'),
    "nested": outlined('{"version": 1, "state": ' + "[" * 200 + "]" * 200 + "}"),
    "nested ": b"\x80\x02N" + b"\x85" * 100_000 + b".",
    "a key": b"\x80\x02}N" + b"q\x00h\x00\x86" * 60 + b"Ns.",
    "over and over": b"\x80\x02cbuiltins\nset\nq\x00](" + b"N" * 999 + b"e\x85q\x01" + b"h\x00h\x01R" * 99,
    "bytes": b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_are_named_with_the_cause(path, cause):
    path.write_bytes(BAD[cause])
    with pytest.raises(ValueError, match=f"weights.bin: .*{cause.strip()}"):
        froog.load(path)


def test_a_tensor_cannot_reach_beyond_its_storage(path):
    torch.save(torch.zeros(2, 7), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"K\x02K\x07", b"K\x03K\x07"))
    with pytest.raises(ValueError, match="beyond its storage"):
        froog.load(path)


def write(kind, state, path):
    if kind == "safetensors":
        froog.save({"state": {name: Tensor(value.numpy()) for name, value in state.items()}}, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")


@pytest.mark.filterwarnings("ignore:.*invalid escape")
@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
def test_damage_gives_an_error_that_names_the_file(path, kind):
    write(kind, {"a": torch.ones(2, 3).T, "b": torch.arange(4)}, path)
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="weights.bin"):
            froog.load(path)
    for _ in range(600):
        mutated = np.frombuffer(whole, np.uint8).copy()
        mutated[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        path.write_bytes(mutated.tobytes())
        try:
            froog.load(path)
        except ValueError as error:
            assert "weights.bin" in str(error)
            refused += 1
    assert refused > 200


MEASURE = """
import re, sys, froog, froog.formats.reading, froog.formats.pytorch_file
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
state = froog.load(sys.argv[1])
assert "torch" not in sys.modules
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
def test_loading_needs_about_the_size_of_the_file(path, kind):
    write(kind, {"big": torch.ones(12_000_000), "small": torch.ones(1_000_000)}, path)
    used = int(subprocess.check_output([sys.executable, "-c", MEASURE, path]))
    assert 0.8 < used / path.stat().st_size < 1.15


def test_a_file_with_a_buffer_and_without_checksums(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"count": torch.nn.Buffer(torch.arange(3.0))}, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert froog.load(path)["count"].tolist() == [0, 1, 2]


def test_pytorchs_tar_format(path):
    """PyTorch no longer writes it, but still reads it."""

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    # {"w": tensor 9, "p": Parameter with tensor 9 as its state}
    tensor, parameter = b"X\x01\0\0\x009Q", b"ctorch.nn.parameter\nParameter\n)\x81("
    members = {
        "sys_info": pickled({}),
        "pickle": b"\x80\x02}(U\x01w" + tensor + b"U\x01p" + parameter + tensor + b"NN\x88\x89tbu.",
        "tensors": pickled(1, (9, 8, torch.FloatTensor)) + np.int64([2, 2, 3, 1, 2, 1]).tobytes(),
        "storages": pickled(1, (7, "cpu", torch.FloatStorage))
        + np.int64(10).tobytes()
        + np.arange(10, dtype=np.float32).tobytes()
        + pickled([(8, 7, 2, 8)]),
    }
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    got, want = froog.load(path), torch.load(path, weights_only=False)
    assert got["w"].tolist() == want["w"].tolist() == [[3, 5, 7], [4, 6, 8]]
    assert got["p"].tolist() == want["p"].tolist()
