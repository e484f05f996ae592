"""LoRA adapters as folders in the format of the library PEFT."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from froog import formats, nn
from froog.core.tensor import Tensor
from froog.models import hub
from froog.models.checkpoint import read_json
from froog.models.decoder import Decoder
from froog.models.gpt2 import GPT2
from froog.nn import lora
from froog.support import saved
from froog.support.atomic import replacing

Folder = str | os.PathLike[str]

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# With any of these, the same two matrices would mean something else.
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "target_parameters")
_STARTS_THAT_CHANGE_THE_MODEL = ("pissa", "olora", "corda", "loftq", "lora_ga")


def save_adapter(model: nn.Module, folder: Folder, base: str | None = None) -> None:
    """Write the adapters of `nn.add_lora` as a folder that PEFT reads too. `base` names their model.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     froog.models.save_adapter(nn.add_lora(nn.Sequential(nn.Linear(4, 2)), rank=1), folder)
    ...     froog.models.load_adapter(nn.Sequential(nn.Linear(4, 2)), folder)[0].lora_adapter.rank
    1
    """
    adapters = {_peft_name(model, name): adapter for name, adapter in lora.adapters(model).items()}
    if not adapters:
        raise ValueError("save_adapter: the model has no adapters; nn.add_lora gives it some")
    usual = next(iter(adapters.values()))
    short = sorted({name.rpartition(".")[2] for name in adapters})
    is_by_kind = sum(name.rpartition(".")[2] in short for name in lora.adaptable_layers(model)) == len(
        adapters
    )
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if isinstance(model, (Decoder, GPT2)) else None,
        "base_model_name_or_path": base,
        "r": usual.rank,
        "lora_alpha": usual.alpha,
        "rank_pattern": {name: x.rank for name, x in adapters.items() if x.rank != usual.rank},
        "alpha_pattern": {name: x.alpha for name, x in adapters.items() if x.alpha != usual.alpha},
        "target_modules": short if is_by_kind and not any(map(str.isdigit, short)) else list(adapters),
        "fan_in_fan_out": isinstance(model, GPT2),
        "lora_dropout": 0.0,
        "bias": "none",
    }
    state = {
        f"base_model.model.{name}.{part}.weight": value
        for name, adapter in adapters.items()
        for part, value in adapter.state_dict().items()
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    formats.save(state, Path(folder, WEIGHTS[0]), {"format": "pt"})
    with replacing(Path(folder, CONFIG)) as draft:
        draft.write_text(json.dumps(config, indent=2) + "\n")


def load_adapter(model: lora.M, folder: Folder) -> lora.M:
    """Give a model the LoRA adapters in a folder of PEFT's, or a repository of the hub. It works in place.

    As after `nn.add_lora`, only the adapters then train.

    >>> model = froog.models.load_adapter(model, "my-adapter")  # doctest: +SKIP
    """
    config, state = read_json(_file(folder, CONFIG)), formats.load(_file(folder, *WEIGHTS))
    with saved.refused_as(f"cannot load the adapter {folder}", "The model is unchanged"):
        if lora.adapters(model):
            raise ValueError("the model has adapters already; call nn.merge_lora first")
        _check_is_plain(config)
        lora.attach(model, _adapters(model, config, dict(state)))
    return model


def base_of(folder: Folder) -> str:
    """The name or the path of the model that an adapter is for."""
    base = read_json(_file(folder, CONFIG)).get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise ValueError(f"the adapter {folder} does not say which model it is for; name that too")
    return base


def _file(folder: Folder, *names: str) -> Path:
    is_repository = isinstance(folder, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", folder)
    if is_repository and not os.path.exists(Path(folder).parts[0]):
        return hub.hub_file(str(folder), *names)
    os.stat(folder)
    for name in names:
        if Path(folder, name).is_file():
            return Path(folder, name)
    raise FileNotFoundError(f"{folder} is not the folder of an adapter: it holds no {names[0]}")


def _peft_name(model: nn.Module, name: str) -> str:
    return f"transformer.{name}" if isinstance(model, GPT2) else name


def _check_is_plain(config: Mapping[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise ValueError(f"its peft_type is {config.get('peft_type')!r}, and froog has only 'LORA'")
    for variant in _VARIANTS:
        if config.get(variant):
            raise ValueError(f"it has {variant}, and froog has only plain LoRA")
    if str(start := config.get("init_lora_weights")).startswith(_STARTS_THAT_CHANGE_THE_MODEL):
        raise ValueError(
            f"it was started by {start}, which changes the model too; convert it to LoRA in PEFT"
        )


def _adapters(model: nn.Module, config: Mapping[str, Any], state: dict[str, Any]) -> dict[str, lora.Adapter]:
    found = {}
    for name, layer in lora.adaptable_layers(model).items():
        theirs = _peft_name(model, name)
        keys = [f"base_model.model.{theirs}.{part}.weight" for part in ("lora_A", "lora_B")]
        if not all(isinstance(state.get(key), Tensor) and state[key].ndim == 2 for key in keys):
            continue
        down, up = (state.pop(key) for key in keys)
        (inputs, outputs), rank = lora.sizes(layer), down.shape[0]
        if (down.shape, up.shape) != ((rank, inputs), (outputs, rank)) or not rank:
            raise ValueError(
                f"it is for another model: its {theirs} has matrices {down.shape} and {up.shape}, and "
                f"this model's has {inputs} inputs and {outputs} outputs"
            )
        alpha = _alpha(config, theirs) * (math.sqrt(rank) if config.get("use_rslora") else 1)
        with nn.init._skipped():
            found[name] = lora.Adapter(inputs, outputs, rank, alpha)
        found[name].load_state_dict({"lora_A": down, "lora_B": up})
    if state:
        raise ValueError(
            f"it holds {next(iter(state))}, which is no LoRA matrix of a linear layer of this model"
        )
    if not found:
        raise ValueError("it holds no weights")
    return found


def _alpha(config: Mapping[str, Any], name: str) -> float:
    patterns = config.get("alpha_pattern") or {}
    try:
        own = next((key for key in patterns if re.fullmatch(rf"(.*\.)?({key})", name)), None)
    except re.error as error:
        raise ValueError(f"its alpha_pattern is damaged ({error})") from None
    return saved.number(config, "lora_alpha") if own is None else saved.number(patterns, own)
