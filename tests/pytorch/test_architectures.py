"""Other people's models, small and random: results and gradients as in eager PyTorch, with no fallback."""

import copy

import pytest
import torch
import transformers
from app_support import import_timm
from torch.testing import assert_close

TEXT = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
TEXT |= {"intermediate_size": 48, "pad_token_id": 0}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
SEQUENCES = {"vocab_size": 50, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "pad_token_id": 0}
SEQUENCES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "encoder_ffn_dim": 48}
SEQUENCES |= {"decoder_ffn_dim": 48, "decoder_start_token_id": 1, "bos_token_id": 1, "eos_token_id": 2}


def words(**more):
    ids, mask = torch.randint(3, 50, (2, 9)), torch.tensor([[1] * 9, [1] * 6 + [0] * 3])
    return {"input_ids": ids, "attention_mask": mask, "labels": ids, **more}


def from_transformers(name, **settings):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def bert():
    return from_transformers("BertForMaskedLM", **TEXT), words()


def gpt2():
    return from_transformers("GPT2LMHeadModel", vocab_size=50, n_embd=32, n_layer=1, n_head=4), words()


def llama():
    return from_transformers("LlamaForCausalLM", **DECODER), words()


def gemma3():
    return from_transformers("Gemma3ForCausalLM", **DECODER, sliding_window=4), words()


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "vocab_size": 50}
    return from_transformers("T5ForConditionalGeneration", **sizes, decoder_start_token_id=0), words()


def whisper():
    model = from_transformers(
        "WhisperForConditionalGeneration", **SEQUENCES, num_mel_bins=8, max_source_positions=10
    )
    return model, {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": torch.randint(50, (2, 5))}


def from_timm(name, **settings):
    timm = import_timm()
    build = getattr(timm.models, name)
    return build(num_classes=5, **settings), {"x": torch.randn(8, 3, 32, 32)}


def resnet():
    return from_timm("test_resnet", zero_init_last=False, output_stride=8)


def efficientnet():
    return from_timm("test_efficientnet")


def convnext():
    return from_timm("convnext_atto", depths=(1, 0, 0, 0), dims=(8, 8, 16, 16), ls_init_value=1.0)


def vit():
    return from_timm("vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=24, depth=1)


def swin():
    sizes = {"embed_dim": 8, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
    return from_timm("swin_tiny_patch4_window7_224", img_size=32, drop_path_rate=0, **sizes)


def mixer():
    return from_timm("MlpMixer", img_size=32, patch_size=8, embed_dim=16, num_blocks=1)


OTHERS = bert, gpt2, gemma3, t5, whisper, efficientnet, convnext, swin, mixer


@pytest.mark.filterwarnings("error:.*froog")
@pytest.mark.parametrize(
    "build", [llama, resnet, vit, *(pytest.param(x, marks=pytest.mark.thorough) for x in OTHERS)]
)
def test_results_and_gradients(build):
    torch._dynamo.reset()
    torch.manual_seed(0)
    eager, inputs = build()
    eager.train("x" in inputs)  # the text models have dropout, and the picture models batch norms
    ours, found = copy.deepcopy(eager), []
    for model, run in (eager, eager), (ours, torch.compile(ours, backend="froog")):
        result = run(**inputs)
        logits = getattr(result, "logits", result)
        loss = result.loss if "labels" in inputs else logits.sin().sum()
        loss.backward()
        found.append(
            (logits, loss, {name: x.grad for name, x in model.named_parameters()}, [*model.buffers()])
        )
    assert_close(found[1], found[0], rtol=2e-3, atol=2e-4)
