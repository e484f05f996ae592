"""The disk cache of compiled code stays within its size, and keeps what is in use."""

import os
import subprocess
import sys
import time

import pytest

from froog.backends import store

LIMIT = 10**6
CODE = bytes(20_000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FROOG_CACHE", str(tmp_path))
    monkeypatch.setenv("FROOG_CACHE_MB", "1")
    return tmp_path / "kernels"


def entry(name):
    return store.path_for(str(name), suffix=".so")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def last_used(path, days_ago):
    os.utime(path, (time.time() - days_ago * 86400,) * 2)


def test_it_stays_within_the_limit_and_nearly_fills_it(folder):
    for number in range(200):
        store.write(entry(number), CODE)
        assert size_of(folder) <= LIMIT and store.read(entry(number)) == CODE
    assert size_of(folder) > 0.8 * LIMIT


def test_the_least_recently_used_go_first():
    for number in range(40):
        store.write(entry(number), CODE)
        last_used(entry(number), days_ago=100 - number)
    store.read(entry(0))
    for number in range(40, 60):
        store.write(entry(number), CODE)
    kept = [number for number in range(60) if entry(number).exists()]
    assert kept[0] == 0 and 1 < kept[1] < 40 and kept[1:] == list(range(kept[1], 60))


def test_an_overfull_folder_is_trimmed_of_our_own_files_only(folder):
    draft = entry("killed").with_suffix(".so1a2b.part")
    for path in (draft, folder / "mine.cu", *map(entry, range(100))):
        path.write_bytes(CODE)
    last_used(draft, days_ago=1)
    last_used(folder / "mine.cu", days_ago=2)
    store.write(entry("new"), CODE)
    assert size_of(folder) <= LIMIT + len(CODE) and not draft.exists() and (folder / "mine.cu").exists()


def test_reads_never_list_the_folder_and_writes_seldom(monkeypatch):
    monkeypatch.setenv("FROOG_CACHE_MB", "10")
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    for number in range(100):
        store.write(entry(number), CODE)
    assert len(listings) == 3
    assert all(store.read(entry(number)) for number in range(100)) and len(listings) == 3


def test_processes_trim_and_read_at_once(folder):
    script = """if True:
        import random
        from froog.backends import store
        for number in random.choices(range(120), k=600):
            path, code = store.path_for(str(number), suffix=".so"), bytes([number]) * 20_000
            found = store.read(path)
            assert found in (None, code)
            if found is None:
                store.write(path, code)
    """
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert 0.5 * LIMIT < size_of(folder) < 1.3 * LIMIT


@pytest.mark.parametrize("text", ["0", "-5", "1GB", "1.5"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("FROOG_CACHE_MB", text)
    with pytest.raises(ValueError, match=f"FROOG_CACHE_MB must be a whole number .* not '{text}'"):
        store.write(entry(0), CODE)
