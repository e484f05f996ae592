"""Ready-made networks, and their pretrained weights."""

from froog.models.classifier import Classifier
from froog.models.digits import MLP, ConvNet
from froog.models.efficientnet import EfficientNet
from froog.models.generation import generate
from froog.models.gpt2 import GPT2
from froog.models.loading import load, save
from froog.models.resnet import ResNet

__all__ = ["GPT2", "MLP", "Classifier", "ConvNet", "EfficientNet", "ResNet", "generate", "load", "save"]
