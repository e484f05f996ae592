"""Damage one part of a saved state: of an optimizer, a schedule, a loader, a tree model or a training run.

Each must load and then work, or be refused by name with nothing changed, quickly and in little memory.
From tests/: `python -m fuzzing.states COUNT [SEED...]` tries COUNT seeds from 0, or from each one given.
"""

import contextlib
import functools
import io
import json
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from app_support import write_idx_squares

import froog
from froog import Tensor, cli, data, formats, optim, trees
from froog.cli import training
from fuzzing import campaign
from fuzzing.files import ODD_VALUES, damaged_safetensors, damaged_value

_ODD_PARTS = [
    *ODD_VALUES,
    float("inf"),
    -0.5,
    10**400,
    "0.5",
    b"x",
    (),
    (0.5, "x"),
    np.ones(3),
    Tensor([1, 2]),
]
_MOST_STEPS = 20  # a damaged count of epochs may be a valid wish for a very long run


def _damaged_array(array, rng):
    changed = array.copy()
    if array.size:
        odd = np.array(rng.choice([-1, 0, 2, 2**31, np.nan]))
        changed.flat[rng.randrange(array.size)] = odd.astype(array.dtype)
    retyped = array.astype(rng.choice(["bool", "int8", "int64", "float16", "float64"]))
    return rng.choice([changed, changed, retyped, array[None], array.ravel()[1:], array.ravel()[:0]])


def damaged_state(value, rng):
    if isinstance(value, (Tensor, np.ndarray)) and rng.random() < 0.7:
        array = _damaged_array(np.asarray(value), rng)
        return Tensor(array) if isinstance(value, Tensor) else array
    if not (isinstance(value, (dict, list, tuple)) and value) or rng.random() < 0.08:
        return rng.choice(_ODD_PARTS)
    parts = dict(value) if isinstance(value, dict) else dict(enumerate(value))
    key, luck = rng.choice(list(parts)), rng.random()
    if luck < 0.06:
        del parts[key]
    elif luck < 0.09:
        parts[rng.choice(["extra", 7])] = parts[key]
    else:
        parts[key] = damaged_state(parts[key], rng)
    return parts if isinstance(value, dict) else type(value)(parts.values())


def _frozen(state):
    """Bytes that are equal if two states are."""
    if isinstance(state, dict):
        return [(key, _frozen(part)) for key, part in state.items()]
    return pickle.dumps(np.asarray(state) if isinstance(state, Tensor) else state)


def _into_object(build, rng):
    """`build()` gives an object with `load_state_dict`, a way to use it, and all that a load may change."""
    source, use, _ = build()
    use()
    use()
    target, use, observe = build()
    use()
    before = _frozen(observe())
    try:
        target.load_state_dict(damaged_state(source.state_dict(), rng))
    except ValueError as error:
        if "load_state_dict" not in str(error):
            raise
        assert _frozen(observe()) == before, f"changed in spite of: {error}"
        use()
        return "refused"
    use()
    target.load_state_dict(target.state_dict())
    return "loaded"


def _optimizer(kind, **settings):
    weights = [froog.ones((2, 3)), froog.ones((3, 1))]
    opt = kind([{"params": weights[:1]}, {"params": weights[1:], "lr": 0.1}], **settings)

    def use():
        (weights[0] @ weights[1]).sum().backward()
        opt.step()

    return opt, use, opt.state_dict


def _schedule(make):
    opt = _optimizer(optim.SGD)[0]
    schedule = make(opt)
    return schedule, schedule.step, lambda: {"schedule": schedule.state_dict(), "optimizer": opt.state_dict()}


def _loader():
    loader = data.batches(np.arange(6), size=2, shuffle=True, seed=1)

    def use():
        was_done = loader.state_dict()["position"] == len(loader)
        assert next(iter(loader), None) is not None or was_done

    return loader, use, loader.state_dict


def _tree_model(kind, labels, folder, **settings):
    x, path = np.arange(24.0).reshape(12, 2), folder / "trees.bin"
    kind(random_state=0, min_samples_leaf=1, **settings).fit(x, labels * (12 // len(labels))).save(path)
    state = froog.load(path) | {"feature_names": ["a", "b"]}

    def attempt(rng):
        froog.save(damaged_state(state, rng), path)
        try:
            model = trees.load(path)
        except ValueError as error:
            if path.name not in str(error):
                raise
            return "refused"
        assert model.predict(np.ones((3, model.n_features_in_))).shape == (3,) and repr(model)
        model.save(path)
        trees.load(path)
        return "loaded"

    return attempt


def _train(*options, most_steps=_MOST_STEPS):
    """The command's exit status, and the last thing that it said."""
    rates = [1.0] * most_steps + [KeyboardInterrupt()]
    with (
        mock.patch.object(training, "schedule", side_effect=rates),
        contextlib.redirect_stdout(report := io.StringIO()),
        contextlib.redirect_stderr(said := io.StringIO()),
    ):
        status = cli.main(["train", "--eager", "--device", "cpu", "--json", *map(str, options)])
    if status == 0:
        json.loads(report.getvalue())
    return status, said.getvalue().rpartition("froog: ")[2]


def _training_run(folder, steps):
    folder.mkdir()
    out, checkpoint = folder / "run.safetensors", folder / "run.checkpoint.safetensors"
    squares = write_idx_squares(folder / "set")
    options = ["--data", squares, "--model", "mlp", "--batch-size", 4, "--epochs", 2]
    _train(*options, "--out", out, most_steps=steps)
    content, state, metadata = checkpoint.read_bytes(), froog.load(checkpoint), formats._metadata(checkpoint)

    def attempt(rng):
        if (luck := rng.random()) < 0.15:
            checkpoint.write_bytes(damaged_safetensors(content, rng))
        elif luck < 0.3:
            froog.save(state, checkpoint, {key: str(damaged_value(x, rng)) for key, x in metadata.items()})
        else:
            froog.save(damaged_state(state, rng), checkpoint, metadata)
        out.write_bytes(b"an earlier result")
        given = checkpoint.read_bytes()
        status, said = _train("--resume", "--out", out)
        if status in (0, 130) or "training diverged" in said:  # damage to a weight cannot be noticed sooner
            return "loaded"
        assert checkpoint.name in said or "--data" in said or "is not what the run began" in said, said
        assert checkpoint.read_bytes() == given and out.read_bytes() == b"an earlier result", said
        assert _train(*options, "--out", out)[0] == 0  # starting again is the way out
        return "refused"

    return attempt


def _attempts(folder):
    """By name: a function of a random generator that damages a state, and says what came of it."""
    builders = {
        "SGD": lambda: _optimizer(optim.SGD, momentum=0.9),
        "Adam": lambda: _optimizer(optim.Adam, amsgrad=True),
        "RMSprop": lambda: _optimizer(optim.RMSprop, centered=True),
        "AdamW": lambda: _optimizer(optim.AdamW),
        "Muon": lambda: _optimizer(optim.Muon),
        "StepLR": lambda: _schedule(lambda opt: optim.StepLR(opt, 2)),
        "WarmupCosineLR": lambda: _schedule(lambda opt: optim.WarmupCosineLR(opt, 2, 9)),
        "CosineAnnealingLR": lambda: _schedule(lambda opt: optim.CosineAnnealingLR(opt, 9)),
        "batches": _loader,
    }
    return {name: functools.partial(_into_object, build) for name, build in builders.items()} | {
        "forest": _tree_model(trees.RandomForestClassifier, ["a", "b", "c"], folder, n_estimators=2),
        "boosted classes": _tree_model(trees.GradientBoostingClassifier, [3, 5], folder, max_iter=2),
        "boosted numbers": _tree_model(trees.GradientBoostingRegressor, [1.0, 2.5], folder, max_iter=2),
        "stopped run": _training_run(folder / "stopped", steps=2),
        "finished run": _training_run(folder / "finished", steps=_MOST_STEPS),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(campaign.run(_attempts(Path(scratch)), *map(int, sys.argv[1:])))
