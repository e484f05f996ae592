from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import twins
from benchmarks.runners import Runner
from benchmarks.workloads import LEARNING_RATE, NEW_TOKENS


class Eager(Runner):
    version = str(torch.__version__)

    def build(self) -> Callable[..., Any]:
        torch.set_num_threads(self.threads)
        torch.backends.cudnn.benchmark = True
        if self.workload.task == "matmul":
            return torch.matmul
        model = twins.build(self.workload)
        model.load_state_dict(self.state())
        model.to(self.device, memory_format=torch.channels_last).train(self.workload.task == "train")
        if self.workload.task == "infer":
            torch.set_grad_enabled(False)
            return self.compile(model.bfloat16() if self.workload.bfloat16 else model)
        optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)

        def plain(x: Tensor, y: Tensor) -> Tensor:
            return F.cross_entropy(model(x).flatten(0, -2), y)

        def mixed(x: Tensor, y: Tensor) -> Tensor:
            with torch.autocast(self.device, torch.bfloat16):
                return plain(x, y)

        forward = self.compile(mixed if self.workload.bfloat16 else plain)

        def step(x: Tensor, y: Tensor) -> Tensor:
            loss = forward(x, y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    def state(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(value) for name, value in self.weights().items()}

    def compile(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return function

    def place(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array).to(self.device)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    def fetch(self, result: Any) -> np.ndarray:
        result = result.float() if result.is_floating_point() else result
        return result.detach().cpu().numpy().copy()

    def wait(self, result: Any) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def warmed_up(self) -> None:
        if self.device == "cuda":  # what cuDNN's search for algorithms took does not count
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_reserved() if self.device == "cuda" else super().peak_bytes()

    def hardware(self) -> str:
        return torch.cuda.get_device_name() if self.device == "cuda" else ""


class Compiled(Eager):
    def compile(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        import torch._inductor.config

        torch._inductor.config.freezing = self.workload.task == "infer"
        mode = "reduce-overhead" if self.device == "cuda" else None  # CUDA graphs
        return torch.compile(function, dynamic=False, mode=mode)


class Transformers(Eager):
    def build(self) -> Callable[..., Any]:
        import transformers

        self.version = transformers.__version__
        torch.set_num_threads(self.threads)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        model.transformer.load_state_dict(self.state())
        model.to(self.device).eval()
        model.generation_config.eos_token_id = None

        def generate(prompt: Tensor) -> Tensor:
            tokens = model.generate(prompt[None], max_new_tokens=NEW_TOKENS, do_sample=False)
            return tokens[0, len(prompt) :]

        return generate
