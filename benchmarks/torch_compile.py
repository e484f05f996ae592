"""`torch.compile(model, backend="froog")` beside eager PyTorch and Inductor, on models from transformers.

`python -m benchmarks.torch_compile [--device cuda] [models...]`. Each model and task gets a process of its
own with empty caches, in which froog compiles first, and so pays for loading what both need.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile

from benchmarks import machine, timing

SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
# The class, its settings, what it reads, and the batch on a CPU. The weights are random.
MODELS = {
    "distilbert": ("DistilBertForSequenceClassification", {}, "sentences", 8),
    "gpt2": ("GPT2LMHeadModel", {"use_cache": False}, "text", 2),
    "smollm2": ("LlamaForCausalLM", {**SMOLLM2, "use_cache": False}, "text", 2),
    "vit": ("ViTForImageClassification", {}, "pictures", 2),
    "resnet50": ("ResNetForImageClassification", {}, "pictures", 4),
    "mobilenet": ("MobileNetV2ForImageClassification", {}, "pictures", 8),
    "convnext": ("ConvNextForImageClassification", {}, "pictures", 4),
    "whisper": ("WhisperForConditionalGeneration", {"use_cache": False}, "sound", 1),
}
GPU_BATCHES = 8  # times as large
SIDES = "froog", "eager", "inductor"


def inputs_for(kind, batch):
    import torch

    ids, labels = torch.randint(1000, (batch, 128)), torch.randint(2, (batch,))
    if kind == "sentences":
        mask = torch.arange(128) < torch.linspace(64, 128, batch)[:, None]
        return {"input_ids": ids, "attention_mask": mask.long()}, labels
    if kind == "text":
        return {"input_ids": ids}, ids
    if kind == "sound":
        return {"input_features": torch.randn(batch, 80, 3000), "decoder_input_ids": ids}, ids
    return {"pixel_values": torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)}, labels


def processor_seconds():
    """Of this process and the C compilers that it has run."""
    return sum(os.times()[:4])


def measure(name, task, args):
    """Each side's processor time for its first call, and its time for a later one (forward and backward)."""
    import torch
    import transformers

    class_name, settings, kind, batch = MODELS[name]
    on_gpu, model_class = args.device == "cuda", getattr(transformers, class_name)
    torch.manual_seed(0)
    with torch.device(args.device):
        model = model_class(model_class.config_class(**settings)).train(task == "training")
        inputs, labels = inputs_for(kind, batch * (GPU_BATCHES if on_gpu else 1))
    model.to(memory_format=torch.channels_last)

    def call(run):
        with torch.set_grad_enabled(model.training), torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            result = run(**inputs, labels=labels).loss if model.training else run(**inputs).logits
        if model.training:
            model.zero_grad()
            result.backward()
        if on_gpu:
            torch.cuda.synchronize()
        return result.detach().float()

    # Dropout draws other numbers on each side, so losses are only near each other.
    expected, tolerance = call(model), 0.25 if model.training else 0.05 if on_gpu else 1e-3
    calls, first = {}, {}
    for side in args.sides:
        run = model if side == "eager" else torch.compile(model, backend=side, dynamic=False)
        start = processor_seconds()
        error = (call(run) - expected).norm() / expected.norm().clamp(min=1e-6)
        calls[side], first[side] = lambda run=run: call(run), processor_seconds() - start
        if not error <= tolerance:
            sys.exit(f"{name}, {task}: {side} is off by {error:.2g}")
    return first, dict(zip(calls, timing.in_turns(list(calls.values()), args.rounds, args.seconds)))


def in_process_of_its_own(name, task, args):
    options = [f"--{option}={getattr(args, option)}" for option in ("device", "rounds", "seconds")]
    command = [sys.executable, "-m", "benchmarks.torch_compile", name, "--tasks", task, "--worker", *options]
    with tempfile.TemporaryDirectory() as folder:
        # In one process, so that all of Inductor's work is counted.
        settings = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        settings |= {} if args.warm else dict.fromkeys(["FROOG_CACHE", "TORCHINDUCTOR_CACHE_DIR"], folder)
        output = subprocess.check_output(
            [*command, "--sides", *args.sides], cwd=machine.ROOT, env=os.environ | settings
        )
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument(
        "--tasks", nargs="+", choices=["inference", "training"], default=["inference", "training"]
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--warm", action="store_true", help="keep the compilers' caches")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure(args.models[0], args.tasks[0], args)))
        return
    for task in args.tasks:
        ratios = []
        for name in args.models:
            first, steady = in_process_of_its_own(name, task, args)
            ratios.append(min(steady[side] for side in steady if side != "froog") / steady["froog"])
            times = ", ".join(
                f"{side} {steady[side] * 1e3:.4g} ms (first {first[side]:.1f} s)" for side in steady
            )
            print(f"{name}, {task}: {times}: {ratios[-1]:.2f}x", flush=True)
        print(f"{task}: geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}x the faster peer")


if __name__ == "__main__":
    main()
