"""Damage files of each kind. Each must load or be refused by name, quickly and in little memory.

From tests/: `python -m fuzzing.files COUNT [SEED...]` tries COUNT seeds from 0, or from each one given.
"""

import functools
import gzip
import io
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import froog
from froog import data, models, trees
from fuzzing import campaign

_KEPT = Path(__file__).parent.parent / "files"
_NUMBERS = [0, 1, -1, 2, 255, 65536, 10**6, 2**31 - 1, 2**32 - 1, 2**62, 2**64 - 1]
ODD_VALUES = [
    *_NUMBERS,
    0.5,
    1e308,
    float("nan"),
    None,
    True,
    "",
    "x",
    [],
    {},
    [0],
    [10**6] * 3,
    [[1]],
    {"a": 1},
]


def damaged_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = (rng.randrange(len(content) + 1) for _ in range(2))
        width = rng.choice([1, 2, 4, 8])
        number = (rng.choice(_NUMBERS) % 256**width).to_bytes(width, rng.choice(["little", "big"]))
        length, new = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, rng.randbytes(1)),
                (width, number),
                (width, number),
                (rng.randrange(20), b""),
                (0, content[other : other + rng.randrange(40)] * rng.choice([1, 1, 300])),
                (len(content) * (rng.random() < 0.3), b""),
            ]
        )
        content[at : at + length] = new
    return bytes(content)


def damaged_value(value, rng):
    """`value` with one part replaced or removed. JSON inside a string counts as parts too."""
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(damaged_value(json.loads(value), rng))
    if not (isinstance(value, (dict, list)) and value) or rng.random() < 0.04:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value, dict) and "__metadata__" in value and rng.random() < 0.85:
        key = "__metadata__"
    if rng.random() < 0.03:
        del value[key]
    else:
        value[key] = damaged_value(value[key], rng)
    return value


def damaged_safetensors(content, rng):
    end = 8 + int.from_bytes(content[:8], "little")
    if (luck := rng.random()) < 0.2:
        return damaged_bytes(content, rng)
    if luck < 0.4:
        return content[:end] + damaged_bytes(content[end:], rng).ljust(len(content))[: len(content) - end]
    header = json.dumps(damaged_value(json.loads(content[8:end]), rng)).encode()
    return len(header).to_bytes(8, "little") + header + content[end:]


def damaged_zip(content, rng):
    """Mostly its pickle, under a checksum that fits."""
    if rng.random() < 0.3:
        return damaged_bytes(content, rng)
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(
                name, damaged_bytes(old.read(name), rng) if name.endswith(".pkl") else old.read(name)
            )
    return result.getvalue()


def damaged_gzip(content, rng):
    if rng.random() < 0.5:
        return damaged_bytes(gzip.compress(content, mtime=0), rng)
    return gzip.compress(damaged_bytes(content, rng), mtime=0)


def _use_trees(path):
    model = trees.load(path)
    model.predict(np.ones((3, model.n_features_in_)))  # compiled code walks the trees


def _saved_model(model, path):
    models.save(model, path)
    return path.read_bytes()


def _targets(path):
    """By name: a sound file, a way to damage it, and its reader."""
    import torch

    def pytorch(zipped):
        state = {
            "a": torch.ones(2, 3).T,
            "b": [torch.arange(4)[1:], 2.5],
            "c": torch.nn.Linear(2, 1).state_dict(),
        }
        torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        return file.getvalue()

    def load_model(path):
        models.load(weights=path)

    idx = struct.pack(">HBB3I", 0, 8, 3, 2, 3, 4) + bytes(24)
    gpt = models.GPT2(vocabulary=8, context=4, width=4, layers=1, heads=1)
    return {
        "pytorch zip": (pytorch(True), damaged_zip, froog.load),
        "pytorch legacy": (pytorch(False), damaged_bytes, froog.load),
        "idx": (idx, damaged_bytes, data.read_idx),
        "idx.gz": (idx, damaged_gzip, data.read_idx),
        "state": ((_KEPT / "state-v1.safetensors").read_bytes(), damaged_safetensors, froog.load),
        "classifier": ((_KEPT / "model-v1.safetensors").read_bytes(), damaged_safetensors, load_model),
        "gpt2": (_saved_model(gpt, path), damaged_safetensors, load_model),
        "trees": ((_KEPT / "trees-v1.safetensors").read_bytes(), damaged_safetensors, _use_trees),
    }


def _attempt(path, content, damage, read, rng):
    path.write_bytes(damage(content, rng))
    try:
        read(path)
    except ValueError as error:
        if path.name not in str(error):
            raise
        return "refused"
    return "loaded"


def main(count, *firsts):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.bin")
        targets = _targets(path)
        for content, _, read in targets.values():
            path.write_bytes(content)
            read(path)
        attempts = {name: functools.partial(_attempt, path, *target) for name, target in targets.items()}
        return campaign.run(attempts, count, *firsts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
