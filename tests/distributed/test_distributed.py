"""Real jobs under mpiexec. The ranks' own checks are in distributed_programs.py."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from app_support import write_idx_set
from support import missing, need

import froog
from froog import distributed, nn, optim

PROGRAMS = Path(__file__).with_name("distributed_programs.py")
TRAIN = ["-m", "froog", "train", "--device=cpu", "--json"]
SMALL = ["--data=set", "--model=mlp", "--batch-size=10", "--lr=1e-4"]


@contextmanager
def started(ranks, *arguments, **environment):
    launcher = []
    if ranks > 1:
        need("mpi4py")
        found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
        launcher = [found or missing("there is no mpiexec"), "-n", str(ranks)]
    environment = {**os.environ, "FROOG_THREADS": "", **environment}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*launcher, sys.executable, *arguments], text=True, env=environment, **pipes
    ) as job:
        try:
            yield job
        finally:
            job.terminate()


def run(ranks, *arguments, **environment):
    with started(ranks, *arguments, **environment) as job:
        out, err = job.communicate(timeout=180)
    return job.returncode, out, err


def passes(ranks, *arguments, **environment):
    status, out, err = run(ranks, PROGRAMS, *arguments, **environment)
    assert status == 0 and out.count("passed") == ranks, out + err


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_idx_set(tmp_path / "set", train=60, test=251)  # the last test batch has one image
    return tmp_path


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_collectives_and_training(ranks):
    passes(ranks, "everything")


def test_two_ranks_on_a_device(device):
    passes(2, "on_device", device)
    if device == "cuda":
        passes(1, "nccl_alone")


def test_an_emulated_gpu_through_the_host_and_through_nccl():
    need("cuda.bindings")
    passes(2, "collectives", "cuda", EMULATE_CUDA="1")
    passes(1, "nccl_alone", EMULATE_CUDA="1")


@pytest.mark.parametrize(
    "how, causes",
    [
        ("raise", ["KeyError: 'the cause'", "rank 1 of 2 failed"]),
        ("exit", ["rank 1 is at the end of its program"]),
        ("kill", ["signal 9"]),
        ("branch", ["parameter 1 has a gradient on other ranks, but none on rank 1"]),
    ],
)
def test_one_failing_rank_ends_the_job(how, causes):
    status, out, err = run(2, PROGRAMS, "fail", how)
    assert status != 0 and "passed" not in out
    assert all(cause in out + err for cause in causes), out + err


def test_a_failure_before_the_first_call_ends_the_job():
    code = "import os; from froog import distributed; 1 / int(os.environ['PMI_RANK']); distributed.barrier()"
    status, _, err = run(2, "-c", code)
    assert status != 0 and "ZeroDivisionError" in err


def test_a_child_process_of_a_rank_is_alone():
    child = "from froog import distributed; assert distributed.size() == 1"
    code = (
        f"import subprocess, sys, froog.distributed; subprocess.check_call([sys.executable, '-c', {child!r}])"
    )
    assert run(2, "-c", code)[0] == 0


def test_a_launcher_without_working_mpi_is_named():
    code = "import sys, froog; sys.modules['mpi4py'] = None; froog.distributed.rank()"
    assert "`mpi` extra" in run(1, "-c", code, PMI_SIZE="2")[2]
    need("mpi4py")
    code = "import froog; froog.distributed.rank()"
    assert "MPI sees each alone" in run(1, "-c", code, SLURM_STEP_NUM_TASKS="2")[2]


def test_bad_arguments():
    model = nn.Linear(2, 2)
    opt = distributed.DataParallel(optim.SGD(model.parameters(), lr=0.1))
    for call, kind, message in [
        (lambda: distributed.all_reduce([1.0], "product"), ValueError, "one of sum, mean"),
        (lambda: distributed.broadcast([1.0], root=1), ValueError, "from 0 to 0"),
        (lambda: distributed.DataParallel(model), TypeError, "expected an optimizer"),
        (lambda: opt.step(rows=0.5), ValueError, "whole number"),
        (opt.average_buffers, ValueError, "pass the model"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_train_survives_a_kill_and_resumes_with_other_ranks(workplace):
    psutil = need("psutil")
    checkpoint = workplace / "froog-model.checkpoint.safetensors"
    with started(3, *TRAIN, *SMALL, "--epochs=30") as job:
        while "epoch 2/" not in (line := job.stderr.readline()):
            assert line
        ranks = [each for each in psutil.Process(job.pid).children(True) if "train" in each.cmdline()]
        ranks[0].send_signal(signal.SIGKILL)
        killed = time.monotonic()
        assert job.wait(30) != 0 and time.monotonic() - killed < 10
    assert 2 <= len(froog.load(checkpoint)["history"]) < 30

    status, out, err = run(2, *TRAIN, "--resume")
    assert status == 0 and err.count("with 2 ranks, from step") == err.count("epoch 30/30") == 1, err
    together, alone = json.loads(out), json.loads(run(1, *TRAIN, *SMALL, "--epochs=30", "--out=alone")[1])
    assert (together["ranks"], alone["ranks"]) == (2, 1)
    for ours, theirs in zip(together["history"], alone["history"], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    weights = froog.load(together["weights"])
    for name, expected in froog.load(alone["weights"]).items():
        np.testing.assert_allclose(weights[name].numpy(), expected.numpy(), atol=1e-5)


def test_train_saves_when_one_rank_is_told_to_stop(workplace):
    psutil = need("psutil")
    with started(2, *TRAIN, *SMALL, "--epochs=10000") as job:
        while "epoch 1/" not in (line := job.stderr.readline()):
            assert line
        ranks = [each for each in psutil.Process(job.pid).children(True) if "train" in each.cmdline()]
        ranks[-1].terminate()
        assert job.communicate(timeout=30)[1].count("add --resume") == 1 and job.returncode == 130
    assert len(froog.load("froog-model.checkpoint.safetensors")["losses"]) > 6


def test_train_reports_an_error_once(workplace):
    status, _, err = run(2, *TRAIN, "--data=set", "--batch-size=1")
    assert status == 1 and err.count("cannot share a batch of 1") == 1 and "Traceback" not in err


def test_what_is_too_large_for_one_count_goes_in_pieces():
    passes(2, "collectives_in_pieces", "cpu")
