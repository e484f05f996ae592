"""Checkpoints of other libraries: which model each is for, and how that model is to be used.

The keys and shapes of the weights give the architecture. The rest comes from the `config.json` beside
them, or else from `hint`, which holds the names that the user gave for the model and the file.
"""

from __future__ import annotations

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from froog.core.tensor import Tensor
from froog.data import Preprocessing
from froog.models import efficientnet, resnet
from froog.models.classifier import Classifier, imagenet_classes
from froog.models.digits import MLP, ConvNet
from froog.models.efficientnet import EfficientNet
from froog.models.gpt2 import GPT2
from froog.models.resnet import ResNet

State = dict[str, Tensor]
Config = dict[str, Any]

_TIMM_ARCHITECTURES = re.compile(r"resnet\d+|(tf_)?efficientnet_(b\d|l2|lite0)")
_TIMM_FIXED = {"in_chans": (3,), "global_pool": ("avg",), "output_stride": (32,), "features_only": (False,)}
# These matter only to training, or show in the shapes of the weights.
_TIMM_HARMLESS = {
    "num_classes",
    "img_size",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "bn_momentum",
    "zero_init_last",
}

# efficientnet-pytorch's names for the parts of a block, and timm's in the first stage and in the others.
_BLOCK_PARTS = {
    "_expand_conv": ("", "conv_pw"),
    "_bn0": ("", "bn1"),
    "_depthwise_conv": ("conv_dw", "conv_dw"),
    "_bn1": ("bn1", "bn2"),
    "_se_reduce": ("se.conv_reduce", "se.conv_reduce"),
    "_se_expand": ("se.conv_expand", "se.conv_expand"),
    "_project_conv": ("conv_pw", "conv_pwl"),
    "_bn2": ("bn2", "bn3"),
}
_OUTER_PARTS = {
    "_conv_stem": "conv_stem",
    "_bn0": "bn1",
    "_conv_head": "conv_head",
    "_bn1": "bn2",
    "_fc": "classifier",
}

_GPT2_WIDTHS = (768, 1024, 1280, 1600)  # of OpenAI's models, whose heads are 64 wide
_GPT2_FIXED = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "layer_norm_epsilon": (1e-5,),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}


def recognise(state: State, config: Config, hint: str) -> tuple[Classifier | GPT2, State]:
    """An untrained model for `state`, and `state` with that model's keys."""
    if "wpe.weight" in state or "transformer.wpe.weight" in state:
        return _gpt2(state, config)
    architecture = config.get("architecture")
    if architecture is not None and not _TIMM_ARCHITECTURES.fullmatch(architecture):
        raise ValueError(f"it is for {architecture}, which froog does not have")
    arguments = dict(config.get("model_args") or {})  # what timm's create_model was given
    model: Classifier
    if "_conv_stem.weight" in state:
        variant = _variant(state, "_conv_stem.weight", r"_blocks\.\d+")
        state = _with_timm_keys(state, variant)
        model = _efficientnet(state, variant, tensorflow=True, hint=hint)
    elif "conv_stem.weight" in state:
        variant = _variant(state, "conv_stem.weight", r"blocks\.\d+\.\d+")
        is_port = _is_from_tensorflow(architecture or hint)
        model = _efficientnet(state, variant, _follows_tensorflow(arguments, is_port), hint)
    elif "layer1.0.conv1.weight" in state:
        model = _resnet(state)
    elif "fc1.weight" in state:
        model = MLP(classes=state["fc2.weight"].shape[0])
    elif "conv2.weight" in state:
        model = ConvNet(classes=state["fc.weight"].shape[0])
    else:
        raise ValueError(
            f"its keys ({', '.join(list(state)[:3])}, ...) are not those of timm's ResNet or EfficientNet, "
            f"of efficientnet-pytorch, or of GPT-2"
        )
    _check_arguments(arguments, model)
    _configure(model, config)
    return model, state


def _follows_tensorflow(arguments: Config, is_port: bool) -> bool:
    """Takes padding and epsilon out of `arguments`. Ours are both TensorFlow's, or both PyTorch's."""
    padding = arguments.pop("pad_type", "same" if is_port else "")
    epsilon = arguments.pop("bn_eps", 1e-3 if is_port else None) or 1e-5
    if (padding, epsilon) not in (("same", 1e-3), ("", 1e-5)):
        raise ValueError(
            f"its model_args give pad_type={padding!r} and bn_eps={epsilon}; froog's EfficientNet has "
            f"'same' with 0.001, or '' with 1e-05"
        )
    return padding == "same"


def _check_arguments(arguments: Config, model: Classifier) -> None:
    """Refuse what would make timm compute something else from weights of the same shapes."""
    smooth = isinstance(model, EfficientNet) and not model.style.lite
    activations = ("relu",) if isinstance(model, ResNet) else ("silu", "swish") if smooth else ("relu6",)
    supported = {**_TIMM_FIXED, "act_layer": activations}
    for name, value in arguments.items():
        if name not in _TIMM_HARMLESS and value is not None and value not in supported.get(name, ()):
            raise ValueError(f"its model_args set {name}={value!r}, which froog's model does not have")


def _configure(model: Classifier, config: Config) -> None:
    given = config.get("pretrained_cfg", config)
    if "input_size" in given:
        model.preprocessing = Preprocessing(
            size=given["input_size"][1:],
            crop=given.get("crop_pct") or 0.875,
            mean=given["mean"],
            std=given["std"],
            interpolation=given.get("interpolation", "bicubic"),
            squash=given.get("crop_mode") == "squash",
        )
    names = config.get("label_names") or given.get("label_names") or given.get("labels")
    if isinstance(names, list) and len(names) == len(model.classes):
        model.classes = tuple(map(str, names))
    elif len(model.classes) == 1000:
        model.classes = imagenet_classes()


def _count(state: State, pattern: str) -> int:
    """How many different beginnings of keys match."""
    return len({match[0] for key in state if (match := re.match(pattern, key))})


def _resnet(state: State) -> ResNet:
    block = resnet.Bottleneck if "layer1.0.conv3.weight" in state else resnet.BasicBlock
    counts = tuple(_count(state, rf"layer{stage}\.\d+") for stage in range(1, 5))
    for depth, layout in resnet.DEPTHS.items():
        if layout == (block, counts):
            return ResNet(depth, state["fc.weight"].shape[0])
    raise ValueError(f"it is a ResNet with {counts} blocks in its stages, which froog does not have")


def _variant(state: State, stem: str, block_pattern: str) -> str:
    is_lite = not any("se_reduce" in key or "conv_reduce" in key for key in state)
    found = (state[stem].shape[0], _count(state, block_pattern), is_lite)
    widest = max(value.shape[0] for key, value in state.items() if key.endswith("conv_head.weight"))
    for variant, (width, *_) in efficientnet.VARIANTS.items():
        blocks = sum(efficientnet.blocks_in_stages(variant))
        expected = (efficientnet.scaled_channels(32, width), blocks, variant.startswith("lite"))
        if found == expected and widest == efficientnet.scaled_channels(1280, width):
            return variant
    raise ValueError(f"it is an EfficientNet, but none of {', '.join(efficientnet.VARIANTS)}")


def _is_from_tensorflow(hint: str) -> bool:
    """timm has two kinds of EfficientNet with the same keys and shapes. Only their names differ."""
    if "efficientnet_" not in hint:
        warnings.warn(
            "these weights have no config.json, so they are taken to use PyTorch's padding and batch-norm "
            "epsilon. For timm's TensorFlow ports, give the model's name as timm does: tf_efficientnet_b0",
            stacklevel=5,
        )
    return "tf_efficientnet" in hint


def _efficientnet(state: State, variant: str, tensorflow: bool, hint: str) -> EfficientNet:
    model = EfficientNet(variant, state["classifier.weight"].shape[0], tensorflow=tensorflow)
    is_advprop = re.search(r"adv-|advprop|[._]ap([._-]|$)", hint)
    if is_advprop or (tensorflow and model.style.lite):  # these were trained on values from -1 to 1
        model.preprocessing = replace(model.preprocessing, mean=(0.5,) * 3, std=(0.5,) * 3)
    return model


def _with_timm_keys(state: State, variant: str) -> State:
    counts = efficientnet.blocks_in_stages(variant)
    places = [(stage, index) for stage, count in enumerate(counts) for index in range(count)]
    renamed = {}
    for key, value in state.items():
        *path, leaf = key.split(".")
        if path[0] == "_blocks":
            stage, index = places[int(path[1])]
            renamed[f"blocks.{stage}.{index}.{_BLOCK_PARTS[path[2]][stage > 0]}.{leaf}"] = value
        else:
            renamed[f"{_OUTER_PARTS[path[0]]}.{leaf}"] = value
    return renamed


def _gpt2(state: State, config: Config) -> tuple[GPT2, State]:
    for setting, supported in _GPT2_FIXED.items():
        if config.get(setting, supported[0]) not in supported:
            raise ValueError(f"its {setting} is {config[setting]!r}, and froog's GPT-2 has {supported[0]!r}")
    masks = (".attn.bias", ".attn.masked_bias")
    state = {key.removeprefix("transformer."): v for key, v in state.items() if not key.endswith(masks)}
    head = state.pop("lm_head.weight", None)
    if head is not None and config.get("tie_word_embeddings", True):
        state.setdefault("wte.weight", head)  # safetensors keeps tied weights under either name
    if head is not None and not np.array_equal(head.numpy(), state["wte.weight"].numpy()):
        raise ValueError("its output layer is not tied to its embedding, as that of froog's GPT-2 is")
    vocabulary, width = state["wte.weight"].shape
    if "n_head" not in config and width not in _GPT2_WIDTHS:
        raise ValueError("weights alone do not tell the number of heads; put their config.json beside them")
    layers, heads = _count(state, r"h\.\d+"), config.get("n_head", width // 64)
    return GPT2(vocabulary, state["wpe.weight"].shape[0], width, layers, heads), state
