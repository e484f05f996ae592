"""IDX files, the embedded digits, downloads of data sets, and batches of arrays."""

import gzip
import hashlib
import re

import numpy as np
import pytest
from app_support import idx_bytes, serving, write_idx_set

import froog
from froog import data
from froog.data import datasets


def test_the_embedded_digits_are_stratified_and_held_out():
    digits = data.digits()
    assert digits.train_images.shape == (4000, 1, 28, 28) and digits.train_images.dtype == np.float32
    assert (digits.train_images.min(), digits.train_images.max()) == (0, 1)
    assert np.bincount(digits.train_labels).tolist() == [400] * 10
    assert np.bincount(digits.test_labels).tolist() == [100] * 10
    assert not {x.tobytes() for x in digits.train_images} & {x.tobytes() for x in digits.test_images}


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_of_every_type_is_read_whatever_its_name(tmp_path, dtype, pack):
    array = np.random.uniform(0, 127, (3, 4, 2)).astype(dtype)
    (tmp_path / "x.gz").write_bytes(pack(idx_bytes(array)))
    found = data.read_idx(tmp_path / "x.gz")
    assert found.dtype == array.dtype
    np.testing.assert_array_equal(found, array)


GOOD = idx_bytes(np.arange(200, dtype=np.uint8).reshape(10, 20))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "truncated"),
        (GOOD[:-1], "truncated"),
        (gzip.compress(GOOD)[:-5], "truncated"),
        (gzip.compress(GOOD)[:-8] + bytes(8), "damaged"),
        (GOOD + b"\0", "more data"),
        (b"<html>Not found</html>", "not an IDX file"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "over the limit"),
        (b"\0\0\x08\x01\xff\xff\xff\xff", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_idx_file_is_named(tmp_path, content, cause):
    (tmp_path / "bad-file").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad-file.*{cause}"):
        data.read_idx(tmp_path / "bad-file")


def test_idx_folders_may_use_other_spellings(tmp_path):
    write_idx_set(tmp_path)
    expected = data.idx_folder(tmp_path)
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / f"kmnist-{path.name.replace('-idx', '.idx').replace('t10k', 'test')}")
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"left by macOS")
    for found, wanted in zip(data.idx_folder(tmp_path), expected):
        np.testing.assert_array_equal(found, wanted)
    write_idx_set(tmp_path)
    with pytest.raises(ValueError, match="several data sets"):
        data.idx_folder(tmp_path)


def test_files_that_do_not_belong_together_are_named(tmp_path):
    write_idx_set(tmp_path)
    labels = tmp_path / "t10k-labels-idx1-ubyte.gz"
    labels.write_bytes(idx_bytes(np.zeros(3, np.uint8)))
    with pytest.raises(ValueError, match="t10k-labels.*not one label for each"):
        data.idx_folder(tmp_path)
    labels.unlink()
    with pytest.raises(FileNotFoundError, match="t10k-labels-idx1-ubyte is missing"):
        data.idx_folder(tmp_path)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server that stands in for the mirrors. The first mirror lacks the files."""
    folder = tmp_path / "served"
    write_idx_set(folder)
    sums = [hashlib.sha256(gzip.decompress((folder / f"{n}.gz").read_bytes())) for n in datasets._FILES]
    monkeypatch.setenv("FROOG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets, "_FASHION_INSTALLED", tmp_path / "not-installed")
    with serving(folder) as url:
        for name in ("MNIST", "FASHION"):
            monkeypatch.setattr(datasets, f"_{name}_MIRRORS", (f"{url}/gone/", f"{url}/"))
            monkeypatch.setattr(datasets, f"_{name}_SHA256", [each.hexdigest() for each in sums])
        yield folder


@pytest.mark.parametrize("fetch", [data.mnist, data.fashion_mnist])
def test_downloads_are_cached_and_mended(mirror, tmp_path, fetch):
    expected = data.idx_folder(mirror).train_images
    np.testing.assert_array_equal(fetch().train_images, expected)
    (cached,) = (tmp_path / "cache").rglob("*train-images*")
    cached.write_bytes(cached.read_bytes()[:100])
    np.testing.assert_array_equal(fetch().train_images, expected)
    for path in list(mirror.iterdir()):
        path.unlink()
    np.testing.assert_array_equal(fetch().train_images, expected)


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, tmp_path):
    (mirror / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(GOOD))
    with pytest.raises(OSError, match="train-images.*wrong checksum.*--data"):
        data.mnist()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def rows(loader):
    return [batch.tolist() for batch in loader]


def test_batches_keep_rows_together_and_are_constants():
    x, y = np.arange(10, dtype=np.float32)[:, None] * 2, froog.arange(10)
    loader = data.batches(x, y, size=4, shuffle=True)
    found = list(loader)
    assert len(loader) == 3 and [a.shape for a, _ in found] == [(4, 1), (4, 1), (2, 1)]
    assert all(a[:, 0].tolist() == (2 * b).tolist() and not a.requires_grad for a, b in found)
    assert sorted(sum((b.tolist() for _, b in found), [])) == list(range(10))
    assert rows(data.batches(y, size=4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_the_order_follows_the_seed_and_changes_each_epoch():
    def two_epochs(seed):
        froog.seed(seed)
        loader = data.batches(np.arange(20), size=5, shuffle=True)
        return rows(loader), rows(loader)

    first, second = two_epochs(1)
    assert first != second and two_epochs(1) == (first, second) != two_epochs(2)


def test_leaving_a_loop_early_starts_a_whole_new_epoch():
    loader = data.batches(np.arange(6), size=2)
    next(iter(loader))
    assert rows(loader) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("taken", range(1, 5))
def test_a_saved_loader_goes_on_exactly(tmp_path, taken):
    loader = data.batches(np.arange(14), size=4, shuffle=True)
    rows(loader)
    running = iter(loader)
    for _ in range(taken):
        next(running)
    froog.save(loader.state_dict(), tmp_path / "loader")
    again = data.batches(np.arange(14), size=4, shuffle=True)
    again.load_state_dict(froog.load(tmp_path / "loader"))
    assert (rows(again), rows(again)) == (rows(running), rows(loader))


def test_shards_make_up_the_batches_of_one_process():
    def sharded(shard):
        return rows(data.batches(np.arange(13), size=6, shuffle=True, seed=3, shard=shard))

    for whole, *shares in zip(sharded((0, 1)), *(sharded((rank, 3)) for rank in range(3)), strict=True):
        assert sorted(whole) == sorted(sum(shares, []))


def test_mistakes_with_batches_are_explained():
    with pytest.raises(ValueError, match=re.escape("(3, 2), (4,)")):
        data.batches(np.zeros((3, 2)), np.zeros(4))
    with pytest.raises(TypeError, match="size by name"):
        data.batches(np.zeros(4), 2)
    with pytest.raises(ValueError, match="at least 1"):
        data.batches(np.zeros(4), size=0)
    with pytest.raises(ValueError, match="4 rows.*not 5"):
        data.batches(np.zeros(5)).load_state_dict(data.batches(np.zeros(4)).state_dict())


@pytest.mark.parametrize("prefix, axes", [("emnist-digits-", (0, 2, 1)), ("kmnist-", (0, 1, 2))])
def test_only_emnist_is_transposed(tmp_path, prefix, axes):
    images = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    for part in "train", "test":
        (tmp_path / f"{prefix}{part}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{prefix}{part}-labels-idx1-ubyte").write_bytes(idx_bytes(np.uint8([0, 1])))
    np.testing.assert_allclose(data.idx_folder(tmp_path).test_images[:, 0], images.transpose(axes) / 255)
