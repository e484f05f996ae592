"""Data sets, images, and batches of them."""

from froog.data.datasets import Dataset, digits, fashion_mnist, idx_folder, mnist
from froog.data.folders import ImageFolder, image_folder
from froog.data.idx import read_idx
from froog.data.images import load_image
from froog.data.loader import Batches, batches
from froog.data.preprocessing import Preprocessing

__all__ = [
    "Batches",
    "Dataset",
    "ImageFolder",
    "Preprocessing",
    "batches",
    "digits",
    "fashion_mnist",
    "idx_folder",
    "image_folder",
    "load_image",
    "mnist",
    "read_idx",
]
