"""Find the C compiler, and turn source text into loaded libraries by way of the disk cache."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from froog.backends import store
from froog.core.devices import DeviceError

# Nothing here lets the compiler change a result; the last two only drop errno and floating-point traps.
_FLAGS = ["-O2", "-std=gnu11", "-fPIC", "-shared", "-fwrapv", "-w", "-fno-math-errno", "-fno-trapping-math"]
_WAY_OUT = (
    "Install gcc or clang (`apt install gcc`, `xcode-select --install`), or `pip install ziglang`, "
    "or point CC at a compiler."
)
# Runs a command. If standard input closes first, as it does however Python dies, this ends the command
# and removes the folder $0.
_SUPERVISOR = """
exec 3<&0
{ read -r line <&3; trap '' TERM; kill 0; rm -rf "$0"; } >/dev/null 2>&1 &
"$@" </dev/null
status=$?
{ kill -9 $!; wait; } 2>/dev/null
exit $status
"""


def source(name: str) -> str:
    return (Path(__file__).parent / "c" / name).read_text(encoding="utf-8")


def _works(compiler: str | None) -> bool:
    """Without Xcode's tools, a Mac has a `cc` that only offers to install them."""
    try:
        line = [compiler or "", "-dumpversion"]
        return subprocess.run(line, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0
    except OSError:
        return False


@functools.cache
def command() -> list[str]:
    """The compiler, with the flags for this processor."""
    if sys.platform == "win32":
        raise DeviceError("froog's compiled CPU kernels need POSIX threads. For them, run it under WSL.")
    if asked := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(asked[0]):
            raise DeviceError(f"CC names {asked[0]!r}, which was not found. {_WAY_OUT}")
        compiler = asked
    elif found := next(filter(_works, map(shutil.which, ("cc", "gcc", "clang"))), None):
        compiler = [found]
    elif importlib.util.find_spec("ziglang"):
        compiler = [sys.executable, "-m", "ziglang", "cc"]
    else:
        raise DeviceError(f"No C compiler was found that works. {_WAY_OUT}")
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    native = ["-march=native", "-mprefer-vector-width=512"] if on_x86 else []
    return [*compiler, *native, *_FLAGS, *shlex.split(os.environ.get("FROOG_CFLAGS", ""))]


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its features. Machines may share a home folder, and so a cache."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            first = file.read(16384).split("\n\n")[0]
    except OSError:
        return platform.machine(), platform.node()
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())
    }
    return facts.get("model name", platform.machine()), facts.get("flags", facts.get("Features", ""))


@functools.cache
def _identity() -> str:
    compiler = os.stat(shutil.which(command()[0]) or "")
    return f"{command()} {compiler.st_size} {compiler.st_mtime_ns} {sys.platform} {processor()}"


def load(text: str, *flags: str) -> ctypes.CDLL:
    try:
        return _load(text, flags)
    except OSError as error:
        raise DeviceError(
            f"The C compiler could not be run ({error}). It must be a program, and needs room in the "
            f"temporary folder, which TMPDIR can move."
        ) from None


def _load(text: str, flags: tuple[str, ...]) -> ctypes.CDLL:
    path = store.path_for(text, *flags, _identity(), suffix=".so")
    code = store.read(path)
    if code is not None:
        try:
            return ctypes.CDLL(str(path))
        except OSError:  # the cache is on a file system that holds no executables
            pass
    with tempfile.TemporaryDirectory(prefix="froog-") as folder:
        built = Path(folder, path.name)
        if code is None:
            _compile(text, flags, built)
            store.write(path, built.read_bytes())
        else:
            built.write_bytes(code)
        for candidate in (built, path):
            try:
                return ctypes.CDLL(str(candidate))
            except OSError as error:
                failure = error
    raise DeviceError(
        f"Compiled code did not load ({failure}). Set FROOG_CACHE to a folder that may hold programs."
    )


def _compile(text: str, flags: tuple[str, ...], target: Path) -> None:
    file = target.with_suffix(".c")
    file.write_text(text, encoding="utf-8")
    line = [*command(), *flags, str(file), "-o", str(target), "-lm"]
    # In a session of its own, since a compiler that Ctrl-C had killed would be taken for a broken one.
    lifeline, our_end = os.pipe()
    with open(lifeline, "rb"), open(our_end, "wb"):
        done = subprocess.run(
            ["/bin/sh", "-c", _SUPERVISOR, str(target.parent), *line],
            capture_output=True,
            text=True,
            errors="replace",
            stdin=lifeline,
            start_new_session=True,
        )
    if done.returncode or not target.exists():
        complaint = " ".join(done.stderr.strip().splitlines()[:6]) or f"exit status {done.returncode}"
        raise DeviceError(f"The C compiler {line[0]} failed ({complaint}). {_WAY_OUT}")
