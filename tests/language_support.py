"""Small random language models from transformers, and GGUF files laid out as llama.cpp's converter does."""

import json
import re

import numpy as np
from support import need

import froog
from froog.models.text.sampling import Sampler

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIALS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]  # ids 256 to 259
BOS, EOS, TURN_START, TURN_END = range(256, 260)
_LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_GEMMA_ROTATIONS = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
FAMILIES = {
    "llama2": ("Llama", {"num_key_value_heads": 4}),
    "llama3": ("Llama", {"rope_parameters": _LLAMA3, "tie_word_embeddings": True, "head_dim": 32}),
    "mistral": ("Mistral", {"sliding_window": 5}),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", {"head_dim": 32}),
    "gemma3": (
        "Gemma3Text",
        {
            "num_hidden_layers": 6,
            "head_dim": 32,
            "query_pre_attn_scalar": 32,
            "sliding_window": 5,
            "rope_parameters": _GEMMA_ROTATIONS,
        },
    ),
}


def random_model(family, **changes):
    torch, transformers = need("torch"), need("transformers")
    name, options = FAMILIES[family]
    sizes = {"vocab_size": 260, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 8192}
    ends = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": None}
    config = getattr(transformers, f"{name}Config")(**{**sizes, **ends, **options, **changes})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():  # biases and norms start as constants, which hide faults
            weight.normal_(1 if "norm" in key and family != "gemma3" else 0, 0.15)
    return model


def reference_logits(model, tokens, **options):
    torch = need("torch")
    with torch.no_grad():
        return model(torch.tensor(np.asarray(tokens)), **options).logits.float().numpy()


def byte_letters():
    """GPT-2's letter for each byte, in the order of the bytes."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 324))
    return [chr(byte if byte in plain else next(others)) for byte in range(256)]


def write_tokenizer(folder, template=CHATML, **settings):
    """One token for each byte, with the byte's number, and the `SPECIALS`. It adds a start token."""
    need("tokenizers")  # the file is written by hand, since the library's versions build one differently
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": x, "special": True, **flags} for i, x in enumerate(SPECIALS, 256)
        ],
        "model": {"type": "BPE", "vocab": {x: i for i, x in enumerate(byte_letters())}, "merges": []},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text],
            "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
    }
    settings = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": template, **settings}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def write_model(folder, family="llama3", **changes):
    random_model(family, **changes).save_pretrained(folder)
    return write_tokenizer(folder)


def gguf_vocabulary(folder, pre="gpt-2"):
    """The `tokenizer.` values for a folder with a byte-level tokenizer."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    added = {each["content"]: each["id"] for each in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    merges = [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    return {
        "ggml.model": "gpt2",
        "ggml.pre": pre,
        "ggml.tokens": tokens,
        "ggml.token_type": [3 if token in added else 1 for token in tokens],
        "ggml.merges": merges,
        "ggml.bos_token_id": ids[settings["bos_token"]],
        "ggml.eos_token_id": ids[settings["eos_token"]],
        "ggml.add_bos_token": bool(tokenizer.get("post_processor")),
        "chat_template": settings["chat_template"],
    }


def write_gguf(model, path, vocabulary=None, encode=None, **values):
    """`encode(name, matrix)` gives the bytes and the kind of each matrix; by default they stay float32."""
    gguf, config = need("gguf"), model.config
    family = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    rotation = config.rope_parameters.get("full_attention", config.rope_parameters)
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    sizes = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": getattr(config, "sliding_window", None),
        "rope.freq_base": float(rotation["rope_theta"]),
    }
    if rotation["rope_type"] == "linear":
        sizes |= {"rope.scaling.type": "linear", "rope.scaling.factor": rotation["factor"]}
    writer = gguf.GGUFWriter(path, values.pop("architecture", family))
    values = {f"{family}.{key}": value for key, value in (sizes | values).items()}
    values |= {f"tokenizer.{key}": value for key, value in (vocabulary or {}).items()}
    for key, value in values.items():
        if value is not None and value != []:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)

    if rotation["rope_type"] == "llama3":
        plain = rotation["rope_theta"] ** (-np.arange(0, head, 2) / head)
        writer.add_tensor("rope_freqs.weight", np.float32(plain / model.model.rotary_emb.inv_freq.numpy()))
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        name, weight = names.get_name(key, (".weight", ".bias")), parameter.detach().float().numpy()
        if family == "llama" and re.search(r"attn_[qk]\.", name):  # each pair that turns lies side by side
            weight = weight.reshape(-1, 2, head // 2, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)
        if family == "gemma3" and "norm" in name:
            weight = weight + 1
        data, kind = encode(name, weight) if encode and weight.ndim == 2 else (weight, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def scripted(monkeypatch, ids):
    """Make any model write these tokens. An exception among them is raised in its turn."""
    script, drawn = iter(ids), []

    def draw(*_):
        if isinstance(token := next(script), BaseException):
            raise token
        drawn.append(token)
        return froog.asarray([token]), froog.asarray(drawn)

    monkeypatch.setattr(Sampler, "draw", draw)
