"""Files that version 1 wrote must go on opening. Never write these again: add new ones beside them.

The other samples are opened by test_files.py, test_optim.py, test_trees.py and the tests of the commands.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import froog
from froog import data, models, nn, trees

FILES = Path(__file__).parents[1] / "files"
ROWS = np.arange(12.0)[:, None]


def test_plain_weights():
    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1, eps=0))
    model.load_state_dict(froog.load(FILES / "weights.safetensors"))
    assert model.eval()(froog.Tensor([[1, 10]])).item() == (1 * 1 + 2 * 10 + 3 - 4) / 2


def test_a_language_model():
    model = models.load(weights=FILES / "gpt2-v1.safetensors")
    assert model(froog.asarray([[1, 2]]))[0, -1].tolist() == pytest.approx(
        [-0.627281, 1.04261, -0.792479, -0.871684], abs=1e-5
    )


def test_a_decoder_with_its_tokenizer():
    model = models.load(weights=FILES / "decoder-v1.safetensors")
    assert model([[1, 2]])[0, -1, :3].tolist() == pytest.approx([0.0120996, 0.076315, 0.0366708], abs=1e-5)
    assert (model.tokenizer.encode("a"), model.sampling) == ([256, 97], {"top_k": 5})


def test_a_forest_and_boosted_numbers():
    assert trees.load(FILES / "forest-v1.safetensors").predict(ROWS[[0, -1]]).tolist() == ["low", "high"]
    counts = trees.load(FILES / "poisson-v1.safetensors").predict(ROWS[[0, -1]])
    assert counts.tolist() == pytest.approx([4.7660998, 6.3462533])


def test_a_shuffled_loader_goes_on_in_the_same_order():
    loader = data.batches(np.arange(6), size=2, shuffle=True)
    loader.load_state_dict(froog.load(FILES / "batches-v1.safetensors"))
    assert [batch.tolist() for batch in loader] == [[0, 4], [1, 3]]


def test_a_pickled_tensor():
    x = pickle.loads((FILES / "tensor-v1.pickle").read_bytes())
    assert (x.tolist(), x.grad.tolist(), x.requires_grad) == ([1, 2], [2, 4], True)


def test_complex_tensors():
    state = froog.load(FILES / "complex-v2.safetensors")
    assert state["single"].dtype == froog.complex64 and state["single"].tolist() == [1 + 2j, -0.5j]
    assert state["double"].dtype == froog.complex128 and state["double"].tolist() == [[0.1 + 0.2j], [3]]
