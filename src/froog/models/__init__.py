"""Ready-made networks, and their pretrained weights."""

from froog.models.adapters import load_adapter, save_adapter
from froog.models.classifier import Classifier
from froog.models.decoder import Decoder, DecoderConfig
from froog.models.digits import MLP, ConvNet
from froog.models.efficientnet import EfficientNet
from froog.models.gpt2 import GPT2
from froog.models.loading import load, save
from froog.models.resnet import ResNet
from froog.models.text.cache import Cache
from froog.models.text.chatting import chat
from froog.models.text.generation import generate
from froog.models.text.stream import TextStream
from froog.models.text.tokenizer import Tokenizer

__all__ = [
    "GPT2", "MLP", "Cache", "Classifier", "ConvNet", "Decoder", "DecoderConfig", "EfficientNet", "ResNet",
    "TextStream", "Tokenizer", "chat", "generate", "load", "load_adapter", "save", "save_adapter",
]  # fmt: skip
