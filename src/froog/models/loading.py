"""Models by name, and model files that describe themselves."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from froog import formats, nn
from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.formats import gguf_file
from froog.models import adapters, efficientnet, foreign, resnet
from froog.models.checkpoint import Checkpoint, read_json
from froog.models.classifier import Classifier
from froog.models.decoder import Decoder
from froog.models.decoder_files import configs, from_gguf, from_transformers, own_files, text_files
from froog.models.digits import MLP, ConvNet
from froog.models.efficientnet import EfficientNet
from froog.models.gpt2 import GPT2
from froog.models.resnet import ResNet
from froog.support import saved

Weights = str | os.PathLike[str]
Model = Classifier | Decoder | GPT2

REPOSITORIES = {
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
    "efficientnet-b1": "timm/efficientnet_b1.ft_in1k",
    "efficientnet-b2": "timm/efficientnet_b2.ra_in1k",
    "efficientnet-b3": "timm/efficientnet_b3.ra2_in1k",
    "efficientnet-b4": "timm/efficientnet_b4.ra2_in1k",
    "efficientnet-b5": "timm/tf_efficientnet_b5.ns_jft_in1k",
    "efficientnet-b6": "timm/tf_efficientnet_b6.ns_jft_in1k",
    "efficientnet-b7": "timm/tf_efficientnet_b7.ns_jft_in1k",
    "efficientnet-b8": "timm/tf_efficientnet_b8.ra_in1k",
    "efficientnet-l2": "timm/tf_efficientnet_l2.ns_jft_in1k",
    "efficientnet-lite0": "timm/tf_efficientnet_lite0.in1k",
    **{f"resnet{depth}": f"timm/resnet{depth}.a1_in1k" for depth in resnet.DEPTHS},
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
}
_SMALL_MODELS = {"mlp": MLP, "convnet": ConvNet}
_FAMILIES: dict[str, Any] = {cls.__name__: cls for cls in (MLP, ConvNet, ResNet, EfficientNet, GPT2, Decoder)}
_DESCRIPTION_KEY = "froog.model"
_VERSION = 1


def load(
    name: str | None = None,
    weights: Weights | None = None,
    *,
    dtype: Any = None,
    quantize: int | None = None,
    adapter: Weights | None = None,
) -> Any:
    """A trained model, on the CPU and in eval mode, that gives logits.

    `name` is "efficientnet-b0" to "-b8", "-l2" or "-lite0", "resnet18", "resnet50", "gpt2", "distilgpt2",
    or a repository of the Hugging Face hub with one of these, or a Llama, Mistral, Qwen or Gemma 3. `weights`
    is a folder or a file, which may be GGUF; without it the hub's are downloaded, once. With `weights`, or an
    `adapter` that names its model, the name may be left out. `quantize` is 4 or 8 bits. Without a `dtype`, a
    `Decoder` keeps that of its files, and other models are float32.

    >>> model = froog.models.load("resnet18")  # doctest: +SKIP
    >>> photo = froog.Tensor(model.preprocessing("cat.jpg")[None])  # doctest: +SKIP
    >>> model.classes[model(photo).argmax().item()]  # doctest: +SKIP
    'tabby, tabby cat'
    """
    if quantize not in (None, 4, 8):
        raise ValueError(f"load: quantize must be 4 or 8, not {quantize!r}")
    if dtype is not None and not dtypes.is_float(dtype := dtypes.as_dtype(dtype)):
        raise TypeError(f"load: dtype must be a float type, not {dtype}; for integers, give quantize=4 or 8")
    if adapter is not None and name is None and weights is None:
        base = adapters.base_of(adapter)
        name, weights = (None, base) if os.path.exists(base) or os.path.isabs(base) else (base, None)
    wanted = None if name is None or "/" in name else usual_name(name)
    checkpoint = _locate(name, weights)
    try:
        model = _read(checkpoint, name, dtype, quantize)
        if wanted is not None and name_of(model) != wanted.removeprefix("distil"):
            raise ValueError(f"it is for {name_of(model)}, not {wanted}")
    except (ValueError, RuntimeError) as error:
        is_named = str(checkpoint.path) in str(error)
        raise ValueError(str(error) if is_named else f"cannot load {checkpoint.path}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"cannot load {checkpoint.path}: a part is missing or malformed ({error!r})"
        ) from None
    if adapter is not None:
        adapters.load_adapter(model, adapter)
    return model.eval()


def _read(checkpoint: Checkpoint, name: str | None, dtype: Any, bits: int | None) -> Any:
    if gguf_file.is_gguf(checkpoint.path):
        return from_gguf.decoder(checkpoint.path, dtype, bits)
    is_ours = _DESCRIPTION_KEY in (metadata := checkpoint.metadata())
    description = json.loads(metadata[_DESCRIPTION_KEY]) if is_ours else {}
    config = {} if is_ours else checkpoint.config()
    _check_architecture(config)
    model: Any
    if config.get("model_type") in configs.MODEL_TYPES:
        model = from_transformers.decoder(checkpoint, config, dtype, bits)
    else:
        state = checkpoint.tensors()
        if is_ours:
            model = _from_description(description, state)
        else:
            with nn.init._skipped():
                model, state = foreign.recognise(state, config, f"{name} {checkpoint.path.name}")
        model.load_state_dict(state)
        if dtype is not None:
            model.to(dtype)
        if bits:
            nn.quantize(model, bits)
    if "tokenizer" in description:
        model.tokenizer, model.sampling = own_files.tokenizer_in(description), description["sampling"]
    elif isinstance(model, Decoder):
        model.tokenizer = text_files.tokenizer(checkpoint, config)
        model.sampling = text_files.sampling(checkpoint)
    elif isinstance(model, GPT2):
        model.tokenizer = text_files.gpt2_tokenizer(checkpoint, config)
    return model


def _check_architecture(config: dict[str, Any]) -> None:
    is_for_text = (
        "vocab_size" in config or "text_config" in config or "CausalLM" in str(config.get("architectures"))
    )
    if is_for_text and config.get("model_type", "gpt2") not in (*configs.MODEL_TYPES, "gpt2"):
        raise ValueError(
            f"its model_type is {config['model_type']!r}, which froog does not have; of transformers' "
            f"architectures it has {configs.FAMILIES}"
        )


def save(model: Model, path: Weights) -> None:
    """Write a model's weights as safetensors, with its architecture, and its classes or its tokenizer.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     froog.models.save(froog.models.MLP(classes=["no", "yes"]), f"{folder}/model.safetensors")
    ...     froog.models.load(weights=f"{folder}/model.safetensors").classes
    ('no', 'yes')
    """
    metadata = description_of(model)
    formats.save(own_files.stored_state(model), path, metadata)


def description_of(model: Model) -> dict[str, str]:
    """The metadata from which `load` builds this model again."""
    family = type(model).__name__
    if _FAMILIES.get(family) is not type(model):
        raise TypeError(
            f"save: {family} is not one of froog.models; use froog.save(model.state_dict(), path)"
        )
    description = {"version": _VERSION, "family": family, "options": model._options}
    if isinstance(model, Classifier):
        description |= {"classes": model.classes, "preprocessing": asdict(model.preprocessing)}
    else:
        description |= own_files.described(model)
    return {_DESCRIPTION_KEY: json.dumps(description)}


def untrained(name: str, classes: tuple[str, ...], shape: tuple[int, ...]) -> Classifier:
    """A new image model. Only the small ones depend on the `shape` of the images."""
    name = usual_name(name)
    if name in _SMALL_MODELS:
        return _SMALL_MODELS[name](shape, classes)
    if name.startswith("resnet"):
        return ResNet(int(name.removeprefix("resnet")), classes)
    if (variant := name.removeprefix("efficientnet-")) in efficientnet.VARIANTS:
        return EfficientNet(variant, classes)
    raise ValueError(f"{name} is not a model of images")


def usual_name(name: str) -> str:
    """Our spelling of a name, which may be timm's: tf_efficientnet_b0.ap_in1k is efficientnet-b0."""
    usual = re.sub(r"^tf_|\..*", "", name.lower()).replace("_", "-").replace("resnet-", "resnet")
    if usual not in REPOSITORIES and usual not in _SMALL_MODELS:
        raise ValueError(
            f"unknown model {name!r}; the models are {', '.join([*_SMALL_MODELS, *REPOSITORIES])}"
        )
    return usual


def name_of(model: Model) -> str:
    if isinstance(model, ResNet):
        return f"resnet{model._options['depth']}"
    if isinstance(model, EfficientNet):
        return f"efficientnet-{model._options['variant']}"
    return type(model).__name__.lower()


def repository_of(name: str) -> str:
    if "/" in name:
        return name
    usual = usual_name(name)
    if usual in _SMALL_MODELS:
        raise ValueError(f"{name} has no pretrained weights; `froog train --model {usual}` makes some")
    if "." in name:
        return f"timm/{name}"
    if re.fullmatch(r"tf_efficientnet_b[0-5]", name):  # the larger ones have no such tag
        return f"timm/{name}.in1k"
    return REPOSITORIES[usual]


def _locate(name: str | None, weights: Weights | None) -> Checkpoint:
    if weights is not None:
        return Checkpoint.at(weights)
    if name is None:
        raise TypeError("load: give the name of a model, or its weights")
    is_path = name.startswith((".", "/", "~")) or (name.endswith(".gguf") and name.count("/") < 2)
    if is_path or name.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise ValueError(f"{name} is not the name of a model; give it as the weights")
    repository = repository_of(name)
    if "/" in name and not name.endswith(".gguf"):  # refuse before gigabytes are downloaded
        with saved.refused_as(f"cannot load {name}", "Nothing large was downloaded"):
            config = read_json(Checkpoint(Path(), repository).beside("config.json"))
            _check_architecture(config)
            if config.get("model_type") in configs.MODEL_TYPES:
                configs.decoder_config(config)
    return Checkpoint.on_hub(repository)


def _from_description(description: dict[str, Any], state: dict[str, Tensor]) -> Model:
    if description["version"] != _VERSION:
        raise ValueError(f"its format has version {description['version']}; upgrade froog to read it")
    family, options = _FAMILIES[description["family"]], description["options"]
    if family is Decoder:
        return own_files.decoder(options, state)
    # With room to spare, so that a file that only lacks a few weights gets an error that names them.
    words = [tensor.size for tensor in state.values() if tensor.dtype == dtypes.uint32]  # of up to 8 weights
    with nn.init._skipped(2 * sum(tensor.size for tensor in state.values()) + 8 * sum(words) + 100_000):
        if family is GPT2:
            if options["layers"] > len(state):  # narrow layers hold few cells, but each takes time to build
                raise ValueError(f"it claims {options['layers']} layers, but holds only {len(state)} tensors")
            model = GPT2(**options)
        else:
            model = family(classes=list(description["classes"]), **options)
            model.preprocessing = Preprocessing(**description["preprocessing"])
    return nn.quantize(model, like=state)
