"""Fine-tune an ONNX model, MiniLM, to sort messages, and export it again. Needs `froog[onnx,text]`."""

import argparse

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import froog
from froog import nn, optim
from froog.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MESSAGES = {
    "billing": ["I was charged twice", "Where is my invoice?", "Please refund last month", "My card expired"],
    "bug": ["The app crashes at once", "The page stays blank", "Saving gives an error", "Search is broken"],
}
UNSEEN = ["Why did the price of my plan go up?", "Nothing happens when I click the button"]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()


def encode(texts):
    rows = tokenizer.encode_batch(texts)
    return froog.asarray([row.ids for row in rows]), froog.asarray([row.attention_mask for row in rows])


class Sorter(nn.Module):
    def __init__(self):
        self.encoder = froog.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.head = nn.Linear(384, len(MESSAGES))

    def forward(self, tokens, mask):  # (B, T) each
        words = self.encoder(input_ids=tokens, attention_mask=mask, token_type_ids=froog.zeros_like(tokens))
        return self.head((words * mask[..., None]).sum(1) / mask.sum(1, keepdims=True))


froog.seed(0)
model = Sorter()
opt = optim.AdamW(model.parameters(), lr=1e-4)
batch = encode([text for texts in MESSAGES.values() for text in texts])
labels = froog.asarray([label for label, texts in enumerate(MESSAGES.values()) for _ in texts])


@froog.jit
def step():
    loss = F.cross_entropy(model(*batch), labels)
    loss.backward()
    opt.step()
    return loss


losses = [step().item() for _ in range(args.steps)]
print(f"loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")

sizes = {0: "batch", 1: "length"}
froog.export(model, batch, "sorter.onnx", dynamic_axes={"tokens": sizes, "mask": sizes})
guesses = froog.onnx.load("sorter.onnx")(*encode(UNSEEN)).argmax(axis=1)  # or any other ONNX runtime
for text, guess in zip(UNSEEN, guesses.tolist()):
    print(f"{list(MESSAGES)[guess]}: {text}")
