"""Long runs, interruptions, damaged files, and a machine on which things go wrong.

FROOG_SOAK=20 makes the long runs 20 times longer: 100,000 jitted steps, 10,000 eager ones and 1,000 shapes.
"""

import ctypes
import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from interrupting import interrupt, places_in
from support import need

import froog
from froog import Tensor, nn, optim
from froog.backends import eager
from froog.backends.cpu import native, toolchain
from froog.core.dispatch import Mode, context
from froog.nn import functional as F

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="these use /proc, signals and resource limits"
)
SOAK = int(os.environ.get("FROOG_SOAK", "1"))
SUM = "print(froog.jit(lambda x: (x * 3).sum())(froog.ones(100_000)).item())"


def python(script, **env):
    settings = {name: str(value) for name, value in (os.environ | env).items() if value is not None}
    line = [sys.executable, "-c", "import froog, os, numpy as np\n" + textwrap.dedent(script)]
    return subprocess.run(line, env=settings, capture_output=True, text=True, timeout=200)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def training(mode, width=16):
    froog.seed(0)
    np.random.seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 4))
    opt = optim.Adam(model.parameters())
    x, y = Tensor(np.random.randn(width, width).astype(np.float32), requires_grad=False), np.arange(width) % 4

    @mode
    def step():
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return model, opt, step


# Long runs


def test_memory_stays_flat(mode):
    step, count = training(mode)[2], (5000 if mode is froog.jit else 500) * SOAK
    for _ in range(100):
        step()
    sizes, objects = [resident_bytes()], len(gc.get_objects())
    for _ in range(5):
        for _ in range(count // 5):
            loss = step()
        sizes.append(resident_bytes())
    # A leak shows in every stretch. One alone may jump, since Linux can fill up a huge page at any time.
    assert np.sort(np.diff(sizes))[:-1].sum() < 1.6e6 and len(gc.get_objects()) - objects < 400
    assert loss.item() < 0.1


def test_many_shapes_leave_bounded_caches():
    total = froog.jit(lambda x: (x * 2).sum())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number in range(50 * SOAK + 20):
            if number == 10:
                kernels, before = len(native._addresses), resident_bytes()
            x = Tensor(np.ones((3, 40_000 + number), np.float32), requires_grad=False)
            assert (x * 2).sum().item() == total(x).item() == 2 * x.size
    assert sum(map(len, total._programs.by_key.values())) <= 64
    assert eager._operation.cache_info().currsize <= 4096
    assert resident_bytes() - before < 60e6
    assert len(native._addresses) - kernels <= 50 * SOAK + 20  # no eager kernel is compiled for a new size


def test_four_threads_train_through_one_function():
    model, _, step = training(froog.jit, width=128)
    threads = [threading.Thread(target=lambda: [step() for _ in range(50 * SOAK)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    twin, _, step = training(froog.jit, width=128)
    for _ in range(200 * SOAK):
        step()
    assert_same_state(model, twin)


def assert_same_state(model, twin):
    for name, value in twin.state_dict().items():
        np.testing.assert_array_equal(model.state_dict()[name].numpy(), value.numpy(), name)


def test_a_tensor_that_another_thread_is_tracing_says_so():
    w = Tensor([1.0])

    @froog.jit
    def step():
        w.assign(w + 1)
        with ThreadPoolExecutor(1) as pool, pytest.raises(froog.TraceError, match="another thread"):
            pool.submit(lambda: w * 2).result()

    step()
    assert w.item() == 2


def test_a_compiled_function_waits_for_the_trace_that_has_its_tensor():
    w, pool, jobs = Tensor([1.0]), ThreadPoolExecutor(1), []
    predict = froog.jit(lambda: w * 2)
    predict()

    @froog.jit
    def step():
        w.assign(w + 1)
        jobs.append(pool.submit(predict))
        time.sleep(0.05)

    with pool:
        step()
    assert jobs[0].result().item() in (2, 4) and w.item() == 2


def test_a_trace_does_not_undo_what_another_thread_does_to_a_tensor_that_it_reads():
    w = Tensor([1.0])

    @froog.jit
    def predict():
        doubled = w * 2
        with ThreadPoolExecutor(1) as pool:
            pool.submit(w.assign, [5.0]).result()
        return doubled

    assert predict().item() == 10 and w.item() == 5


# Ctrl-C


@pytest.fixture
def interrupt_after():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
    signal.signal(signal.SIGINT, usual)


def test_an_interrupted_step_happens_wholly_or_not_at_all(interrupt_after):
    a, b, total = Tensor(np.zeros(300_000, np.float32)), Tensor([0.0]), Tensor([0.0])

    @froog.jit
    def step():
        nonlocal total
        a.assign(a + 1)
        b.assign(b + 1)
        total = total + 1

    step()
    for seconds in np.random.uniform(1e-4, 3e-3, 100):
        with pytest.raises(KeyboardInterrupt):
            interrupt_after(seconds)
            while True:
                step()
        assert a.numpy().min() == a.numpy().max() == b.item() == total.item()
    step()
    assert a.numpy().max() == b.item() > 100


def assert_no_settings_linger():
    assert type(context.mode) is Mode and context.recording and context.autocast is None
    assert nn.init._loading.room is None
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler and gc.isenabled()


def interrupted_runs(prepare, choose=list):
    """Stop `prepare()[-1]` at each chosen place in turn, and yield what was prepared."""
    prepare()[-1]()  # fills caches, so that all later runs take the same way
    places, hits = choose(places_in(prepare()[-1])), 0
    for place in places:
        prepared = prepare()
        interruption = interrupt(prepared[-1], place)  # a notebook keeps it, and with it all its frames
        hits += interruption is not None
        assert_no_settings_linger()
        yield prepared
    assert hits > 0.9 * len(places)


def near(*names, others):
    """Chooses the places close to functions with these names, and a few others."""

    def choose(places):
        close = [place for place in places if any(name in names for _, name, _ in place[:2])]
        assert {name for place in close for _, name, _ in place} >= set(names)
        return close + places[:: max(len(places) // (others * SOAK), 1)]

    return choose


# Python itself drops a Ctrl-C that arrives in a finalizer.
in_finalizers = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@in_finalizers
@pytest.mark.usefixtures("interrupt_after")
def test_an_interrupted_first_call_leaves_everything_usable():
    before, (after, _, step) = training(froog.jit)[0], training(froog.jit)
    step()
    choose = near("__enter__", "call_then", "_give_back", "without_collection", others=30)
    for model, opt, step in interrupted_runs(lambda: training(froog.jit), choose):
        if not any(opt._steps):
            assert_same_state(model, before)
            step()
            assert_same_state(model, after)
        assert np.isfinite(step().item())


@in_finalizers
@pytest.mark.usefixtures("interrupt_after")
def test_an_interrupted_replay_changes_all_tensors_or_none():
    def prepare():
        model.load_state_dict(before.state_dict())
        opt.load_state_dict(start)
        return (step,)

    before, (after, _, step) = training(froog.jit)[0], training(froog.jit)
    step()
    model, opt, step = training(froog.jit)
    start = opt.state_dict()
    outcomes = set()
    for _ in interrupted_runs(prepare):
        outcomes.add(has_run := model[1].num_batches_tracked.item())
        assert_same_state(model, after if has_run else before)
    assert outcomes == {0, 1}


@in_finalizers
@pytest.mark.usefixtures("interrupt_after")
def test_interrupted_eager_code_leaves_no_setting_or_stand_in_behind():
    def prepare():
        layer, x = nn.Linear(2, 2), froog.ones((1, 2))

        def work():
            with froog.no_grad(), froog.autocast(froog.float16), nn.init._skipped():
                layer(x)
            froog.no_grad()(layer)(x)
            froog.vmap(layer)(x)
            call = froog.transforms.functional_call
            froog.grad(lambda weight: call(layer, {"weight": weight}, x).sum())(froog.ones((2, 2)))
            loss = froog.checkpoint(layer)(x).sum()
            layer.eval()
            loss.backward()

        return layer, x, layer.weight._node, work

    for layer, x, node, _ in interrupted_runs(prepare):
        assert layer.weight._node is node and np.isfinite(layer(x).numpy()).all()


# Files and folders


def test_damaged_files_load_or_are_refused():
    need("torch")
    line = [sys.executable, "-m", "fuzzing.files", str(300 * SOAK), "0", "5600", "7600"]  # these once failed
    done = subprocess.run(line, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0 and "refused" in done.stdout, done.stdout + done.stderr


def test_damaged_states_load_or_are_refused_with_nothing_changed():
    line = [sys.executable, "-m", "fuzzing.states", str(520 * SOAK)]
    env = os.environ | {"FROOG_THREADS": "1"}
    done = subprocess.run(line, cwd=Path(__file__).parents[1], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "refused" in done.stdout and "loaded" in done.stdout, (
        done.stdout + done.stderr
    )


# No file may grow beyond 4 KB, as on a full disk. Without the handler, the system kills the writer.
FULL_DISK = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
KILLED_WHEN_FULL = FULL_DISK + "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"


@pytest.mark.parametrize("fault", [FULL_DISK, KILLED_WHEN_FULL], ids=["full disk", "killed"])
def test_a_save_that_stops_halfway_keeps_the_old_file(tmp_path, fault):
    froog.save({"w": Tensor([1.0])}, path := tmp_path / "w.safetensors")
    done = python(
        f"import froog.formats.reading\n{fault}froog.save({{'w': froog.ones(99999)}}, {str(path)!r})"
    )
    assert froog.load(path)["w"].tolist() == [1.0]
    if fault == FULL_DISK:
        assert "OSError: save: cannot write" in done.stderr and list(tmp_path.iterdir()) == [path]
    else:
        assert done.returncode == -signal.SIGXFSZ


def test_jit_on_a_full_disk_is_right(tmp_path):
    done = python(f"import froog.jitting.calls, froog.backends.cpu\n{FULL_DISK}{SUM}", FROOG_CACHE=tmp_path)
    assert done.stdout == "300000.0\n" and done.stderr.count("NumPy alone") == 1


def test_no_temporary_folder_can_be_made(tmp_path):
    done = python(
        f"import tempfile; tempfile.tempdir = {str(tmp_path / 'missing')!r}\n{SUM}", FROOG_CACHE=tmp_path
    )
    assert done.stdout == "300000.0\n" and "Traceback" not in done.stderr


@pytest.mark.parametrize("home", ["/proc/no-such-folder", "/proc", None])
def test_a_missing_or_read_only_home(home):
    script = f"import pwd; pwd.getpwuid = lambda uid: {{}}[uid]\n{SUM}"
    done = python(script, HOME=home, FROOG_CACHE=None, XDG_CACHE_HOME=None)
    assert done.stdout == "300000.0\n" and done.stderr.count("cannot use its cache") == 1


@pytest.mark.parametrize("runs_from", ["the temporary folder", "the cache"])
def test_a_folder_that_cannot_hold_programs(tmp_path, monkeypatch, runs_from):
    monkeypatch.setenv("FROOG_CACHE", str(tmp_path))
    load = ctypes.CDLL

    def mounted_noexec(path):
        if (tmp_path in Path(path).parents) != (runs_from == "the cache"):
            raise OSError(f"{path}: failed to map segment from shared object")
        return load(path)

    monkeypatch.setattr(ctypes, "CDLL", mounted_noexec)
    assert [toolchain.load("int answer(void) { return 42; }").answer() for _ in range(2)] == [42, 42]


def test_code_in_a_cache_that_others_can_write_is_not_loaded(tmp_path):
    assert python(SUM, FROOG_CACHE=tmp_path).stdout == "300000.0\n"
    (tmp_path / "kernels").chmod(0o777)
    done = python(f"{SUM}\nprint({str(tmp_path)!r} in open('/proc/self/maps').read())", FROOG_CACHE=tmp_path)
    assert done.stdout == "300000.0\nFalse\n" and "other users can write" in done.stderr


# Compilers


def test_a_compiler_that_fails_later_loses_nothing(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(
        f'#!/bin/sh\n[ -e {tmp_path}/broken ] && echo "out of luck" >&2 && exit 1\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    script = f"""
        w = froog.ones(100_000)
        step = froog.jit(lambda: w.assign(w * 3 + 1))
        {SUM}
        open("{tmp_path}/broken", "w").close()
        print((w * w).numpy().max())
        try:
            step()
        except froog.DeviceError as error:
            print("out of luck" in str(error), w.numpy().max())
        os.remove("{tmp_path}/broken")
        print(step().numpy().max())
    """
    done = python(script, CC=compiler, FROOG_CACHE=tmp_path / "cache")
    assert done.stdout.split() == ["300000.0", "1.0", "True", "1.0", "4.0"], done.stderr


def test_a_compiler_that_cannot_be_started(tmp_path):
    (compiler := tmp_path / "cc").write_bytes(b"\0 not a program")
    compiler.chmod(0o755)
    assert shutil.which(compiler)
    done = python(SUM, CC=compiler, FROOG_CACHE=tmp_path / "cache")
    assert done.stdout == "300000.0\n" and done.stderr.count("NumPy alone") == 1
