"""`torch.compile(..., backend="froog")` against eager PyTorch. An unexpected fallback fails a test."""

import copy
import gc
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from froog.backends.family import Family

pytestmark = pytest.mark.filterwarnings("error:.*froog")


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def where(device):
    """Those of the tested devices that PyTorch shares with froog."""
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        pytest.skip(f"PyTorch has no {device}")
    with torch.device(device), torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        yield device


def compiled(function, **options):
    return torch.compile(function, backend="froog", **options)


def check(function, *inputs, tolerance=1e-4, **options):
    """Results, their strides, the gradients, and whatever the function did to its inputs."""
    runs = []
    for run in function, compiled(function, **options):
        given = copy.deepcopy(inputs)
        results = run(*given)
        results = results if isinstance(results, tuple) else (results,)
        if losses := [x.float().sin().sum() for x in results if x.requires_grad]:
            sum(losses).backward()
        runs.append((results, given, [x.grad for x in given if x.is_leaf]))
    assert_close(runs[1], runs[0], rtol=tolerance, atol=tolerance)
    return [results for results, *_ in runs]


def randn(*shape):
    return torch.randn(shape).requires_grad_()


def test_nothing_has_to_be_imported_and_froog_does_not_load_pytorch():
    program = (
        "import sys, importlib.metadata as m\n"
        "m.entry_points(group='torch_dynamo_backends')['froog'].load()\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_training_follows_pytorch_with_buffers_and_changing_sizes(where):
    eager = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4),
    ).double()  # fmt: skip
    ours = copy.deepcopy(eager)
    runs = [(run, torch.optim.SGD(run.parameters(), 0.1)) for run in (eager, compiled(ours))]
    for batch in 4, 4, 5, 7, 9, 4:
        x, y = torch.randn(batch, 3, 8, 8).double(), torch.randint(4, (batch,))
        for run, optimizer in runs:
            optimizer.zero_grad()
            F.cross_entropy(run(x), y).backward()
            optimizer.step()
    assert_close(ours.state_dict(), eager.state_dict())
    with torch.inference_mode():
        assert_close(runs[1][0].eval()(x), eager.eval()(x))


def test_mutated_inputs_and_results_that_are_views(where):
    def function(x, y, count):
        x[1:].mul_(2)
        y.copy_(x[0])
        count += (count << 2) >> 1
        whole = x * torch.tensor([1.0, 2.0, 3.0], device=x.device) + y
        return x.T, whole, whole[0], x[:]

    _, (turned, whole, row, _) = check(function, torch.randn(4, 3), torch.randn(3), torch.tensor(3))
    assert turned.stride() == (1, 3)
    whole.zero_()
    assert not row.any()


def test_inputs_that_overlap(where):
    def function(a, b):
        a.add_(1)
        return a.sum() + b * 2

    first, second = torch.arange(8.0), torch.arange(8.0)
    assert_close(compiled(function)(first[:5], first[3:]), function(second[:5], second[3:]))
    assert_close(first, second)


def test_strided_inputs_and_the_strides_of_results(where):
    def function(picture, weight, column, spread):
        return F.conv2d(picture, weight).relu(), column.T * 2, spread + column[:, :1]

    picture = torch.randn(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    inputs = picture, torch.randn(8, 4, 3, 3), torch.randn(9, 9)[1::2, 3:], torch.randn(5).expand(4, 5)
    for ours, theirs in zip(compiled(function)(*inputs), function(*inputs)):
        assert_close(ours, theirs, check_stride=True, rtol=1e-2, atol=1e-2)


def test_results_are_not_overwritten_by_later_calls_nor_inputs_kept(where):
    double = compiled(lambda x: x * 2)
    results = [double(torch.full((64,), float(i)))[1:] for i in range(5)]
    assert [x[0].item() for x in results] == [0, 2, 4, 6, 8]
    x = torch.ones(64)
    double(x)
    gone, x = weakref.ref(x), None
    gc.collect()
    assert gone() is None


def test_two_forward_passes_before_one_backward_pass(where):
    w = randn(6, 6)
    function = compiled(lambda x: (x @ w).tanh() @ w)
    xs = [torch.randn(3, 6) for _ in range(4)]
    (ours,) = torch.autograd.grad(sum(function(x).square().sum() for x in xs), w)
    (theirs,) = torch.autograd.grad(sum(((x @ w).tanh() @ w).square().sum() for x in xs), w)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_dropout_follows_pytorchs_seed_and_its_gradient_uses_the_same_draw(where):
    function = compiled(lambda x: (F.dropout(x, 0.25), F.dropout1d(x, 0.5), torch.rand_like(x)))
    x = torch.ones(8, 50, 25, requires_grad=True)
    torch.manual_seed(1)
    cells, channels, others = function(x)
    assert abs((cells == 0).float().mean() - 0.25) < 0.02 and abs((channels == 0).float().mean() - 0.5) < 0.1
    assert abs(others[cells == 0].mean() - 0.5) < 0.03 and not torch.equal(cells, function(x)[0])
    assert_close(torch.autograd.grad(cells.sum() + channels.sum(), x)[0], cells + channels)
    torch.manual_seed(1)
    assert torch.equal(function(x)[0], cells)


def test_attention_stays_whole_with_masks_groups_and_dropout(where, monkeypatch):
    seen, build = [], Family.build

    def noting(self, graph, backend):
        seen.extend(node.op.name for node in graph.nodes)
        return build(self, graph, backend)

    monkeypatch.setattr(Family, "build", noting)

    def function(q, k, v, mask, bias):
        attend = F.scaled_dot_product_attention
        return (
            attend(q.transpose(1, 2), k, v, mask, enable_gqa=True).transpose(1, 2).reshape(2, 5, 32),
            attend(k[0], k[1], v[0], is_causal=True, scale=0.3),
            attend(k, k, v, bias),
        )

    check(
        function,
        randn(2, 5, 4, 8),
        randn(2, 2, 7, 8),
        randn(2, 2, 7, 8),
        torch.rand(2, 1, 1, 7) < 0.8,
        randn(7, 7),
    )
    assert seen.count("attention") == seen.count("attention_backward") == 2

    v = torch.eye(64)[None, None].requires_grad_()
    weights = compiled(lambda v: F.scaled_dot_product_attention(v * 0, v * 0, v, dropout_p=0.25))(v)
    assert abs((weights == 0).float().mean() - 0.25) < 0.03
    assert_close(torch.autograd.grad(weights.sum(), v)[0][0, 0, :, 0], weights[0, 0].sum(0))


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_encoder_in_inference(where, norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 16), torch.tensor([[0, 0, 0, 1, 1], [0] * 5], dtype=torch.bool)

    def function(x, padding):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, need_weights=False)[0]

    with torch.no_grad():
        check(function, x, padding)


def test_autocast(where):
    def function(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = F.gelu(F.linear(x, w))
            return y, F.layer_norm(y, (16,)).softmax(-1)

    check(function, randn(8, 16), randn(16, 16), tolerance=0.1)


def test_a_number_on_the_cpu_may_join_any_device(where):
    check(lambda x, scale: x * scale, randn(4), torch.tensor(3.0, device="cpu"))


def test_an_operator_that_we_lack_runs_in_pytorch_and_is_named_once(where):
    def function(x):
        return torch.special.i0(torch.special.i0(x.sin()).T * 0.5).cos() + x.T

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(function, randn(3, 4))
    (message,) = [str(x.message) for x in caught if "froog" in str(x.message)]
    assert "aten.i0" in message


def test_sizes_that_depend_on_data(where):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        check(lambda x: (x * 2)[x > 0].sum() * x * (x > 1).sum().item(), randn(9), fullgraph=True)


def test_errors_read_as_they_do_without_us():
    table = nn.Embedding(5, 3)
    function = compiled(lambda ids: table(ids) * 2)
    function(torch.tensor([1, 2]))
    for ids in [1, 5], [-1, 0]:
        with pytest.raises(IndexError, match="^index out of range in self$"):
            function(torch.tensor(ids))
    assert_close(function(torch.tensor([4, 0])), table.weight[[4, 0]] * 2)


def test_a_bad_label_is_reported_as_pytorch_does_and_counts_one_batch():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(IndexError, match="^Target 3 is out of bounds.$"):
        compiled(lambda x, y: F.cross_entropy(norm(x), y))(torch.randn(2, 3), torch.tensor([0, 3]))
    assert norm.num_batches_tracked == 1  # as after the same mistake in eager mode


def test_cross_entropy(where):
    def function(x, labels, weight):
        return (
            *(F.cross_entropy(x, labels, reduction=how, ignore_index=1) for how in ("none", "mean", "sum")),
            F.cross_entropy(x, labels, weight, label_smoothing=0.1),
        )

    check(function, randn(4, 5, 3), torch.randint(5, (4, 3)), torch.rand(5))


def test_weight_norm(where):
    check(
        lambda x, v, g: F.conv1d(x, torch._weight_norm(v, g, 2)),
        randn(2, 3, 9),
        randn(4, 3, 2),
        randn(1, 1, 2),
        tolerance=0.02,
    )


def test_frozen_weights_are_prepared_again_after_an_update(where):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)), torch.randn(16, 32)
    frozen = compiled(model, options={"frozen": True})
    with torch.no_grad():
        for _ in range(2):
            assert_close(frozen(x), model(x))
            model[0].weight.mul_(-2)
    with pytest.raises(Exception, match="froog has no option 'freezing'"):
        compiled(lambda x: x + 1, options={"freezing": True})(x)


def test_work_is_ordered_within_pytorchs_stream(where):
    if where == "cpu":
        pytest.skip("a CPU has no streams")
    function, x = compiled(lambda x: x + 1), torch.zeros(1 << 24)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            torch.cuda._sleep(1_000_000)
            x = function(x.add_(1)).mul_(1)
        assert (x == 40).all()


def test_tensors_whose_values_are_not_in_their_memory(where):
    wave = compiled(lambda x: (x * 2).sin())
    negated = torch.randn(50, dtype=torch.complex64).conj().imag
    assert_close(wave(negated), (negated * 2).sin())
    x = torch.randn(50, requires_grad=True)
    wave(x).sgn().sum().backward()  # whose gradient is a zero without storage
    assert_close(x.grad, torch.zeros(50))


def test_a_number_wraps_into_a_tensor_of_bytes(where):
    check(lambda x: (x == -1, x < -2), torch.tensor([1, 255, 254], dtype=torch.uint8))
