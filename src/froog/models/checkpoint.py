"""A checkpoint's files, in a folder or on the hub: the weights, whole or in shards, and what lies beside."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from froog import formats
from froog.core.tensor import Tensor
from froog.formats import reading
from froog.formats.arrays import Stored
from froog.models import hub
from froog.nn._loading import unwrapped

_INDEX = ".index.json"  # such a file says which shard holds each tensor
# In the order that transformers prefers.
_WEIGHT_FILES = (
    "model.safetensors",
    f"model.safetensors{_INDEX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{_INDEX}",
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # the file of weights, or the index of their shards
    repository: str | None = None  # where the other files are fetched from

    @classmethod
    def on_hub(cls, repository: str) -> Checkpoint:
        if repository.endswith(".gguf") and repository.count("/") > 1:
            owner, name, file = repository.split("/", 2)
            return cls(hub.hub_file(f"{owner}/{name}", file))
        return cls(hub.hub_file(repository, *_WEIGHT_FILES), repository)

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> Checkpoint:
        path = Path(place)
        if not path.is_dir():
            return cls(path)
        for name in _WEIGHT_FILES:
            if (path / name).is_file():
                return cls(path / name)
        if len(files := list(path.glob("*.gguf"))) == 1:
            return cls(files[0])
        raise FileNotFoundError(f"{path} holds none of {', '.join(_WEIGHT_FILES)}; name the file of weights")

    def beside(self, name: str) -> Path | None:
        """Another file of the checkpoint, if it has one of that name."""
        if self.repository is None:
            path = self.path.with_name(name)
            return path if path.is_file() else None
        try:
            return hub.hub_file(self.repository, name)
        except hub.NoSuchFile:
            return None

    def tensors(self) -> dict[str, Tensor]:
        """The weights, without the wrappers that training scripts put around them."""
        tensors: dict[str, Tensor] = {}
        for path in self._shards():
            state = formats.load(path)
            entries = unwrapped(state, {}) if isinstance(state, Mapping) else {}
            tensors |= {str(key): value for key, value in entries.items() if isinstance(value, Tensor)}
        if not tensors:
            raise ValueError(f"cannot load {self.path}: it holds no named weights")
        return unwrapped(tensors, {})  # a note such as "epoch" among them would have kept their prefix on

    def unread_tensors(self) -> Mapping[str, Stored | Tensor]:
        """The weights, left in their files if the format allows it."""
        found: dict[str, Stored] = {}
        for path in self._shards():
            if (index := reading.read_index(path)) is None:
                return self.tensors()
            found |= index
        return found

    def metadata(self) -> dict[str, str]:
        return {} if self.path.name.endswith(_INDEX) else formats._metadata(self.path)

    def config(self) -> dict[str, Any]:
        """The config.json of these weights, or an empty one."""
        path = self.beside("config.json")
        if self.path.name in _WEIGHT_FILES:
            return read_json(path)
        # A file with a name of its own may share its folder with another model's config, or a script's.
        try:
            config = read_json(path)
            return config if config and _describes(config, self.unread_tensors()) else {}
        except (ValueError, TypeError, AttributeError):
            return {}

    def _shards(self) -> list[Path]:
        if not self.path.name.endswith(_INDEX):
            return [self.path]
        places = read_json(self.path).get("weight_map")
        if not isinstance(places, dict):
            raise ValueError(f"cannot load {self.path}: it has no weight_map that names the shards")
        shards = []
        for name in sorted(set(map(str, places.values()))):
            shard = self.beside(name) if name and Path(name).name == name else None
            if shard is None:
                raise FileNotFoundError(f"cannot load {self.path}: its shard {name} is not beside it")
            shards.append(shard)
        return shards


def read_json(path: Path | None) -> dict[str, Any]:
    try:
        return {} if path is None else dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid configuration ({error})") from None


def _describes(config: dict[str, Any], tensors: Mapping[str, Any]) -> bool:
    """Whether a config of transformers or of timm agrees with the weights, in the sizes that all have."""
    if "model_type" in config:
        embedding = (config.get("vocab_size"), config.get("hidden_size", config.get("n_embd")))
        return any(tensor.shape == embedding for tensor in tensors.values())
    layers = config.get("pretrained_cfg", config)
    head = next(
        (x for key, x in tensors.items() if f".{key}".endswith(f".{layers.get('classifier')}.weight")), None
    )
    return head is not None and head.shape[1:] == (config.get("num_features"),)
