"""Models by name, and model files that describe themselves."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict
from typing import Any

from froog import formats, nn
from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.models import efficientnet, foreign, resnet
from froog.models.checkpoint import Checkpoint
from froog.models.classifier import Classifier
from froog.models.digits import MLP, ConvNet
from froog.models.efficientnet import EfficientNet
from froog.models.gpt2 import GPT2
from froog.models.resnet import ResNet

Weights = str | os.PathLike[str]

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
_FAMILIES: dict[str, Any] = {cls.__name__: cls for cls in (MLP, ConvNet, ResNet, EfficientNet, GPT2)}
_DESCRIPTION_KEY = "froog.model"
_VERSION = 1


def load(name: str | None = None, weights: Weights | None = None) -> Any:
    """A trained model, on the CPU and in eval mode, that gives logits.

    `name` is "efficientnet-b0" to "-b8", "-l2" or "-lite0", "resnet18", "resnet50", "gpt2", "distilgpt2",
    or a repository of the Hugging Face hub with one of these architectures. `weights` is a file or a
    folder; without it the hub's are downloaded, once. With `weights`, the name may be left out.

    >>> model = froog.models.load("resnet18")  # doctest: +SKIP
    >>> photo = froog.Tensor(model.preprocessing("cat.jpg")[None])  # doctest: +SKIP
    >>> model.classes[model(photo).argmax().item()]  # doctest: +SKIP
    'tabby, tabby cat'
    """
    wanted = None if name is None or "/" in name else usual_name(name)
    checkpoint = _locate(name, weights)
    path, state, metadata = checkpoint.path, checkpoint.tensors(), checkpoint.metadata()
    try:
        if _DESCRIPTION_KEY in metadata:
            model = _from_description(json.loads(metadata[_DESCRIPTION_KEY]), state)
        else:
            with nn.init._skipped():
                model, state = foreign.recognise(state, checkpoint.config(state), f"{name} {path.name}")
        if wanted is not None and name_of(model) != wanted.removeprefix("distil"):
            raise ValueError(f"it is for {name_of(model)}, not {wanted}")
        model.load_state_dict(state)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load {path}: a part is missing or malformed ({error!r})") from None
    return model.eval()


def save(model: Classifier | GPT2, path: Weights) -> None:
    """Write a model's weights as safetensors, with its architecture, preprocessing and class names.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     froog.models.save(froog.models.MLP(classes=["no", "yes"]), f"{folder}/model.safetensors")
    ...     froog.models.load(weights=f"{folder}/model.safetensors").classes
    ('no', 'yes')
    """
    metadata = description_of(model)
    formats.save(model.state_dict(), path, metadata)


def description_of(model: Classifier | GPT2) -> dict[str, str]:
    """The metadata from which `load` builds this model again."""
    family = type(model).__name__
    if _FAMILIES.get(family) is not type(model):
        raise TypeError(
            f"save: {family} is not one of froog.models; use froog.save(model.state_dict(), path)"
        )
    description = {"version": _VERSION, "family": family, "options": model._options}
    if isinstance(model, Classifier):
        description |= {"classes": model.classes, "preprocessing": asdict(model.preprocessing)}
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


def name_of(model: Classifier | GPT2) -> str:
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
    if name.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise ValueError(f"{name} is not the name of a model; give it as the weights")
    return Checkpoint.on_hub(repository_of(name))


def _from_description(description: dict[str, Any], state: dict[str, Tensor]) -> Classifier | GPT2:
    if description["version"] != _VERSION:
        raise ValueError(f"its format has version {description['version']}; upgrade froog to read it")
    family, options = _FAMILIES[description["family"]], description["options"]
    # With room to spare, so that a file that only lacks a few weights gets an error that names them.
    with nn.init._skipped(2 * sum(tensor.size for tensor in state.values()) + 100_000):
        if family is GPT2:
            if options["layers"] > len(state):  # narrow layers hold few cells, but each takes time to build
                raise ValueError(f"it claims {options['layers']} layers, but holds only {len(state)} tensors")
            return GPT2(**options)
        model = family(classes=list(description["classes"]), **options)
    model.preprocessing = Preprocessing(**description["preprocessing"])
    return model
