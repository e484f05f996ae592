"""Published files, and what PyTorch's two exporters write, against ONNX Runtime."""

import numpy as np
import pytest
from export_support import assert_same, eager, session
from support import missing, need

import froog
from froog.models import hub
from froog.transforms.tracing import trace


def published(repository, name):
    try:
        return hub.hub_file(repository, name)
    except hub.HubError as error:
        missing(str(error))


def count(name, model, *arrays):
    return sum(node.op.name == name for node in trace(model, arrays).graph.pruned().nodes)


# In the int8 file, a last bit that differs can move an activation to the next of its 256 steps.
@pytest.mark.parametrize(("name", "tolerance"), [("model", 1e-5), ("model_quantized", 0.03)])
def test_minilm(name, tolerance):
    path = published("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    model, mask = froog.onnx.load(path), (np.arange(9) < [[9], [5]]).astype(np.int64)
    arrays = np.random.randint(1000, 9000, mask.shape) * mask, mask, 0 * mask
    assert_same(eager(model, *arrays), session(path)(*arrays), tolerance)
    assert (count("attention", model, *arrays), count("normalize", model, *arrays)) == (6, 13)


def test_a_piper_voice():
    path = published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    arrays = np.random.randint(1, 100, (1, 8)), np.array([8]), np.float32([0, 1, 0])  # without noise
    assert_same(eager(froog.onnx.load(path), *arrays), session(path)(*arrays), 1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_pytorchs_exporters(dynamo, tmp_path):
    torch, _ = need("torch"), need("onnxscript")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.norm = torch.nn.Conv2d(3, 16, 4, 4), torch.nn.BatchNorm2d(16)
            self.layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)

        def forward(self, x):
            return self.layer(self.norm(self.patches(x)).flatten(2).transpose(1, 2))[:, 0]

    axes = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": [0]}, "opset_version": 14}
    path, x = tmp_path / "net.onnx", np.random.randn(3, 3, 12, 12).astype(np.float32)
    torch.onnx.export(
        Net().eval(), (torch.ones(2, 3, 12, 12),), path, dynamo=dynamo, input_names=["x"], **axes
    )
    model = froog.onnx.load(path)
    assert_same(eager(model, x), session(path)(x))
    assert (count("attention", model, x), count("normalize", model, x)) == (1, 2)
