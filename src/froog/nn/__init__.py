"""Layers and losses, with PyTorch's names, defaults and `state_dict` keys."""

from typing import TYPE_CHECKING

from froog.functions import spellings
from froog.nn import functional, init
from froog.nn.activation_layers import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from froog.nn.activations import swish
from froog.nn.attention import MultiheadAttention, TransformerEncoder, TransformerEncoderLayer
from froog.nn.basic import Dropout, Dropout2d, Embedding, Flatten, Identity, Linear, Unflatten
from froog.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from froog.nn.convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from froog.nn.lora import add_lora, merge_lora
from froog.nn.loss_layers import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from froog.nn.module import Module, Parameter
from froog.nn.normalization import BatchNorm1d, BatchNorm2D, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from froog.nn.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
)
from froog.nn.quantization import quantize
from froog.nn.quantized_weight import QuantizedWeight
from froog.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from froog.nn.resizing import Upsample

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __getattr__ = spellings.explain_missing(__name__, "nn")

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2D",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2d",
    "ELU",
    "Embedding",
    "Flatten",
    "GELU",
    "GLU",
    "GRU",
    "GRUCell",
    "RNN",
    "RNNCell",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LSTM",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "NLLLoss",
    "PReLU",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "QuantizedWeight",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "SELU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Unflatten",
    "Upsample",
    "functional",
    "init",
    "add_lora",
    "merge_lora",
    "quantize",
    "swish",
]
