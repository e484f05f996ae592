"""Data sets, images, and batches of them."""

from froog.data.collating import default_collate
from froog.data.dataloader import DataLoader, get_worker_info
from froog.data.datasets import Dataset, digits, fashion_mnist, idx_folder, mnist
from froog.data.examples import ConcatDataset, IterableDataset, Subset, TensorDataset, random_split
from froog.data.folders import ImageFolder, image_folder
from froog.data.idx import read_idx
from froog.data.images import load_image
from froog.data.loader import Batches, batches
from froog.data.preprocessing import Preprocessing

__all__ = [
    "Batches",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "ImageFolder",
    "IterableDataset",
    "Preprocessing",
    "Subset",
    "TensorDataset",
    "batches",
    "default_collate",
    "digits",
    "fashion_mnist",
    "get_worker_info",
    "idx_folder",
    "image_folder",
    "load_image",
    "mnist",
    "random_split",
    "read_idx",
]
