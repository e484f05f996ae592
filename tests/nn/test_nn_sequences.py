"""Packed sequences, CTC and the whole transformer, against PyTorch."""

import numpy as np
import pytest
from layer_support import close, compare, normal, torch

import froog
from froog import nn
from froog.nn import functional as F
from froog.nn.utils import rnn


def library_of(layer):
    return nn if isinstance(layer, nn.Module) else torch.nn


@pytest.mark.parametrize("kind, lengths", [("LSTM", [2, 4, 1]), ("GRU", [5, 5, 3])])
def test_recurrent_layers_stop_at_each_length(kind, lengths, device, mode):
    def call(layer, x):
        tools, is_sorted = library_of(layer).utils.rnn, lengths[0] == max(lengths)
        output, state = layer(tools.pack_padded_sequence(x, lengths, True, is_sorted))
        return tools.pad_packed_sequence(output, True, -1.0)[0], output.data, state

    x = normal(3, 5, 4)
    x[2, 3:] = np.nan
    compare(lambda nn: getattr(nn, kind)(4, 3, bidirectional=True, batch_first=True), [x], device, mode, call)


def test_one_program_serves_all_lengths(capsys):
    layer, x = nn.GRU(2, 3), normal(4, 2, 2)

    def run(x, lengths, total_length):
        print("running")
        packed = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
        return rnn.pad_packed_sequence(packed, total_length=total_length)[0]

    fast = froog.jit(run)
    for lengths in [1, 3], [4, 2]:
        np.testing.assert_allclose(fast(x, np.array(lengths), 4), run(x, lengths, 4), atol=1e-6)
    assert capsys.readouterr().out.count("running") == 3
    assert fast(x, np.array([4, 2]), None).shape == (4, 2, 3)
    for lengths, total_length in ([3, 2], None), ([5, 2], 4), ([0, 2], 4):
        with pytest.raises(IndexError):
            fast(x, np.array(lengths), total_length)


def test_a_packed_sequence_has_pytorchs_fields():
    rows = [normal(n, 2) for n in (2, 4, 1, 2)]
    ours = rnn.pack_sequence(rows, enforce_sorted=False)
    theirs = torch.nn.utils.rnn.pack_sequence([*map(torch.tensor, rows)], enforce_sorted=False)
    for field, twin in zip(ours, theirs, strict=True):
        close(field, twin)
    for doubled in rnn.PackedSequence(ours.data * 2, *ours[1:]), ours._replace(data=ours.data * 2):
        for got, row in zip(rnn.unpack_sequence(doubled), rows, strict=True):
            np.testing.assert_array_equal(got, row * 2)
    close(
        rnn.pad_sequence(rows, True, 7, "left"),
        torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], True, 7, "left"),
    )


@pytest.mark.parametrize(
    "targets, reduction",
    [([[1, 1, 2], [3, 9, 9], [0, 0, 0], [2, 2, 2]], "none"), ([1, 1, 2, 3, 2, 2, 2], "mean")],
)
def test_ctc(targets, reduction, device, mode):
    """The third target is empty, and the last does not fit."""

    def call(loss, logits, *integers):
        return loss(logits.log_softmax(2), *integers)

    inputs = [normal(6, 4, 4), np.array(targets), np.array([6, 3, 2, 4]), np.array([3, 1, 0, 3])]
    compare(lambda nn: nn.CTCLoss(reduction=reduction, zero_infinity=True), inputs, device, mode, call)


def test_an_impossible_ctc_target_costs_infinity():
    assert F.ctc_loss(froog.zeros((2, 3)), [1, 1], 2, 2).item() == np.inf


def test_transformer(device, mode):
    def call(model, source, target, hidden):
        mask = model.generate_square_subsequent_mask(3, device=source.device)
        return model(
            source, target, tgt_mask=mask, src_key_padding_mask=hidden, memory_key_padding_mask=hidden
        )

    inputs = [normal(2, 4, 8), normal(2, 3, 8), np.arange(4) >= np.array([[4], [2]])]
    compare(lambda nn: nn.Transformer(8, 2, 1, 1, 16, 0.0, batch_first=True), inputs, device, mode, call)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: rnn.pack_padded_sequence(x, [1, 2]), "enforce_sorted=False"),
        (lambda x: rnn.pack_padded_sequence(x, [4, 2]), "from 1 to 3"),
        (lambda x: rnn.pack_padded_sequence(x, [3.0, 2.0]), "2 integers"),
        (
            lambda x: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, [3, 2]), total_length=2),
            "total_length",
        ),
        (lambda x: rnn.pad_sequence([x, x[0]]), "first axis alone"),
        (lambda x: F.ctc_loss(x, [[1], [2]], [3, 4], [1, 1]), "input_lengths"),
        (lambda x: F.ctc_loss(x, [1, 2, 3], [3, 3], [2, 2]), "add up"),
    ],
)
def test_bad_lengths_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(froog.zeros((3, 2, 4)))
