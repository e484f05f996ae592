"""What a killed process leaves behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

from froog.backends.cpu import toolchain
from froog.support.atomic import replacing


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_killed_writers_draft_is_cleared_but_not_a_live_ones(tmp_path):
    code = "from froog.support.atomic import replacing\nwith replacing('a'): input()"
    (tmp_path / "film.part").touch()
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdin=subprocess.PIPE) as writer:
        eventually(lambda: list(tmp_path.glob(".a.*.part")))
        with replacing(tmp_path / "b"):
            assert list(tmp_path.glob(".a.*.part"))
        writer.kill()
    with replacing(tmp_path / "b"):
        pass
    assert sorted(os.listdir(tmp_path)) == ["b", "film.part"]


def test_the_compiler_dies_with_python(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    compiler = script(tmp_path / "slow", f"sleep 100 > {pipe} & wait")
    (temporary := tmp_path / "tmp").mkdir()
    env = {**os.environ, "CC": str(compiler), "TMPDIR": str(temporary), "FROOG_CACHE": str(tmp_path)}
    code = "from froog.backends.cpu import toolchain; toolchain.load('int x;')"
    with subprocess.Popen([sys.executable, "-c", code], env=env) as python, open(pipe, "rb", 0) as held:
        python.kill()
        os.set_blocking(held.fileno(), False)
        eventually(lambda: held.read() == b"")  # the compiler's child has let go of the pipe
    eventually(lambda: not os.listdir(temporary))


def test_a_stub_is_passed_over_for_the_next_compiler(tmp_path, monkeypatch):
    script(tmp_path / "cc", "echo 'xcode-select: note: No developer tools were found' >&2; exit 1")
    script(tmp_path / "clang", "echo 17")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert Path(toolchain.command.__wrapped__()[0]).name == "clang"
