"""What is timed: the models, their inputs, and the libraries that take part."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

LEARNING_RATE = 1e-4
CHECKED_STEPS = 3  # on one batch, so that the loss falls only if gradients and optimizer are right
PROMPT_TOKENS, NEW_TOKENS = 16, 64

SMALL_GPT = {"vocabulary": 256, "context": 128, "width": 256, "layers": 4, "heads": 4}
GPT2 = {"vocabulary": 50257, "context": 1024, "width": 768, "layers": 12, "heads": 12}
_BERT = {"vocabulary": 30522, "context": 512, "classes": 16}
BERT_MINI = {**_BERT, "width": 256, "layers": 4, "heads": 4}
MINILM = {**_BERT, "width": 384, "layers": 6, "heads": 12}
BERT_BASE = {**_BERT, "width": 768, "layers": 12, "heads": 12}
_VIT = {"side": 224, "patch": 16, "classes": 1000}
SMALL_VIT = {**_VIT, "width": 192, "layers": 6, "heads": 3}
VIT_BASE = {**_VIT, "width": 768, "layers": 12, "heads": 12}
SMALL_LLAMA = {
    "vocabulary": 4096, "context": 512, "width": 256, "hidden": 688, "layers": 4, "heads": 8, "key_heads": 2,
}  # fmt: skip
LLAMA = {
    "vocabulary": 32000, "context": 2048, "width": 1024, "hidden": 2816, "layers": 8,
    "heads": 16, "key_heads": 4,
}  # fmt: skip
MATMULS = {  # rows, inner, columns
    "1024": (1024, 1024, 1024),
    "2048": (2048, 2048, 2048),
    "odd": (1001, 777, 1203),
    "skinny": (8, 2048, 2048),
    "tall": (16384, 64, 48),
}


@dataclass(frozen=True)
class Workload:
    name: str
    task: str  # train, infer, generate or matmul
    model: str
    shape: tuple[int, ...]  # of one input batch; of a matmul, its three sizes
    runners: tuple[str, ...]
    classes: int = 1000
    bfloat16: bool = False
    batches: int = 1  # different ones, used in turn
    options: dict[str, int] = field(default_factory=dict)  # of a transformer
    by_default: bool = True
    from_onnx: bool = False  # froog loads the very file that ONNX Runtime runs

    def inputs(self) -> list[tuple[np.ndarray, ...]]:
        """The arguments of each step. Every process draws the same ones."""
        rng = np.random.default_rng(0)
        return [self._batch(rng) for _ in range(self.batches)]

    def _batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        if self.task == "matmul":
            return tuple(rng.standard_normal(shape, np.float32) for shape in (self.shape[:2], self.shape[1:]))
        if self.model == "encoder":  # sentences of a quarter of the length or more, padded with 0
            (count, longest), words = self.shape, rng.integers(1, self.options["vocabulary"], self.shape)
            tokens = words * (np.arange(longest) < rng.integers(longest // 4, longest + 1, (count, 1)))
            labels = rng.integers(self.options["classes"], size=count)
            return (tokens, labels) if self.task == "train" else (tokens,)
        if self.model in ("gpt", "decoder"):
            tokens, targets = rng.integers(self.options["vocabulary"], size=(2, *self.shape))
            return (tokens, targets.reshape(-1)) if self.task == "train" else (tokens,)
        images = rng.standard_normal(self.shape, np.float32)
        return (images, rng.integers(self.classes, size=len(images))) if self.task == "train" else (images,)

    def error(self, found: np.ndarray, expected: np.ndarray) -> float:
        """How far a result is from PyTorch's. Losses are measured against how far they fell."""
        if found.shape != expected.shape:
            return float("inf")
        if self.task == "generate":
            return float(np.mean(found != expected))
        if self.task == "train":
            return float(np.abs(found - expected).max() / np.ptp(expected))
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    def tolerance(self, device: str) -> float:
        if self.task == "train":
            return 0.1 if self.bfloat16 else 0.02
        if self.task == "infer":
            return 1e-3 if device == "cpu" else 0.03  # GPUs convolve in TensorFloat-32
        return 0.0 if self.task == "generate" else 1e-5


def workloads(device: str) -> dict[str, Workload]:
    gpu = device != "cpu"
    usual = ("froog", "froog-eager", "torch", "torch-compile")
    everyone = (*usual, "jax", "tinygrad")
    inference = usual if gpu else (*usual, "onnxruntime")
    digits, photo = (128, 1, 28, 28), (3, 224, 224)
    padded = {**GPT2, "vocabulary": 50304}
    generators = ("froog", "transformers")
    listed = [
        Workload("mlp", "train", "mlp", digits, everyone, classes=10, batches=16),
        Workload("convnet", "train", "convnet", digits, everyone, classes=10, batches=16),
        Workload("b0", "infer", "b0", (1, *photo), inference),
        Workload("b0-64", "infer", "b0", (64, *photo), inference, by_default=gpu),
        Workload("resnet50", "infer", "resnet50", (1, *photo), inference, by_default=not gpu),
        Workload("resnet18-train", "train", "resnet18", (256 if gpu else 16, *photo), usual, bfloat16=gpu),
        Workload("small-gpt", "train", "gpt", (16, 128), usual, options=SMALL_GPT, by_default=not gpu),
        Workload(
            "gpt2-train", "train", "gpt", (8, 1024), usual, options=padded, bfloat16=gpu, by_default=gpu
        ),
        Workload(
            "gpt2-generate", "generate", "gpt", (PROMPT_TOKENS,), generators, options=GPT2, by_default=not gpu
        ),
    ]
    for name, task, model, on_cpu, on_gpu in [
        ("encoder-train", "train", "encoder", ((16, 128), BERT_MINI), ((32, 512), BERT_BASE)),
        ("encoder", "infer", "encoder", ((8, 128), MINILM), ((32, 512), BERT_BASE)),
        ("vit-train", "train", "vit", ((8, *photo), SMALL_VIT), ((64, *photo), VIT_BASE)),
        ("llama-train", "train", "decoder", ((4, 512), SMALL_LLAMA), ((4, 2048), LLAMA)),
    ]:
        (shape, options), runners = on_gpu if gpu else on_cpu, usual if task == "train" else inference
        listed.append(Workload(name, task, model, shape, runners, bfloat16=gpu, options=options))
    for name, model, shape, options in [
        ("onnx-minilm", "encoder", (8, 128), MINILM),
        ("onnx-resnet50", "resnet50", (1, *photo), {}),
        ("onnx-vit", "vit", (1, *photo), VIT_BASE),
    ] * (not gpu):
        listed.append(
            Workload(name, "infer", model, shape, ("froog", "onnxruntime"), options=options, from_onnx=True)
        )
    for name, model, shape in [
        ("c-convnet", "convnet", (1, 1, 28, 28)),
        ("c-resnet18", "resnet18", (1, *photo)),
    ]:
        listed.append(Workload(name, "infer", model, shape, ("froog", "froog-c"), by_default=False))
    for name, sizes in MATMULS.items():
        runners = ("froog", "froog-eager", "torch", "jax", *([] if gpu else ["numpy"]))
        listed.append(Workload(f"matmul-{name}", "matmul", "matmul", sizes, runners, by_default=not gpu))
    return {workload.name: workload for workload in listed}
