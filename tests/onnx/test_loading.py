"""What `froog.onnx.load` makes of small models, good and bad."""

import copy
import pickle

import numpy as np
import pytest
from export_support import assert_same, eager, onnx, session

import froog
from froog import nn, optim
from froog.transforms.tracing import trace


@pytest.fixture
def write(tmp_path):
    """Save a model that is given in ONNX's own syntax, with these initializers."""

    def write(text, opset=18, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> {text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


def operations(model, *arrays):
    return {node.op.name for node in trace(model, arrays).graph.pruned().nodes}


MLP = """g (int64[N] ids) => (float[N, 32] y) {
    rows = Gather(table, ids)
    product = MatMul(rows, first)
    hidden = Relu(product)
    y = Gemm<transB = 1>(hidden, second, training)
}"""


@pytest.fixture
def mlp(write):
    return write(
        MLP, table=normal(48, 64), first=normal(64, 128) / 8, second=normal(32, 128) / 8, training=normal(32)
    )


def test_inputs_by_position_or_name_on_any_device(mlp, device, mode):
    model, ids = froog.onnx.load(mlp).to(device), np.array([3, -1, 0])
    for y in mode(model)(ids), mode(model)(ids=froog.Tensor(ids, device=device)):
        assert y.device == device
        assert_same([y.numpy()], session(mlp)(ids))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "was given 0"),
        ((normal(2),), r"ids: int64\[N\], not float32"),
        (([[1]],), r"not the shape \(1, 1\)"),
    ],
)
def test_bad_inputs(mlp, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        froog.onnx.load(mlp)(*arguments)


def test_it_trains_and_its_state_is_saved(mlp):
    model, ids = froog.onnx.load(mlp), froog.asarray([1, 2, 3])
    assert list(model.state_dict()) == ["table", "first", "second", "training_"]
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    @froog.jit
    def step():
        (loss := nn.functional.cross_entropy(model(ids), ids)).backward()
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(10)]
    assert losses[-1] < losses[0] / 10
    (fresh := froog.onnx.load(mlp)).load_state_dict(model.state_dict())
    for twin in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(fresh)):
        assert_same(eager(twin, ids.numpy()), eager(model, ids.numpy()))


def test_it_is_quantised(mlp, mode):
    model, ids = nn.quantize(froog.onnx.load(mlp), bits=8), np.array([3, -1, 0])
    assert sorted(model.state_dict()) == ["first.q8_0_v1", "second.q8_0_v1", "table.q8_0_v1", "training_"]
    assert_same(eager(mode(model), ids), session(mlp)(ids), 0.02)
    assert "quantized_matmul" in operations(model, ids)
    fresh = nn.quantize(froog.onnx.load(mlp), like=model.state_dict())
    fresh.load_state_dict(model.state_dict())
    assert_same(eager(fresh, ids), eager(model, ids))


@pytest.mark.parametrize(("opset", "attributes", "share"), [(11, "<axis = 1>", 1 / 6), (13, "", 1 / 3)])
def test_an_operator_means_what_its_opset_says(write, opset, attributes, share):
    path = write(f"g (float[1, 2, 3] x) => (float[1, 2, 3] y) {{ y = Softmax{attributes}(x) }}", opset)
    np.testing.assert_allclose(froog.onnx.load(path)(np.zeros((1, 2, 3), np.float32)).numpy(), share, 1e-6)


SPELLED_OUT = """g (float[B, T, 8] x, float[B, 1, 1, T] mask) => (float[B, 2, T, 4] y)
    <float two = {2}, float eps = {1e-5}, int64[2] heads = {2, 4}> {
    mean = ReduceMean<axes = [AXIS]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [AXIS]>(squares)
    safe = Add(variance, eps)
    root = Sqrt(safe)
    unit = Div(centred, root)
    lead = Shape<end = 2>(x)
    shape = Concat<axis = 0>(lead, heads)
    split = Reshape(unit, shape)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    scaled = Div(scores, two)
    masked = Add(scaled, mask)
    weights = Softmax<axis = AXIS>(masked)
    y = MatMul(weights, q)
}"""


@pytest.mark.parametrize("axis", [-1, 1])
def test_spelled_out_layers_are_fused_where_they_fit_and_jit_at_any_size(write, axis):
    path = write(SPELLED_OUT.replace("AXIS", str(axis)), 17)
    model = froog.onnx.load(path)
    for batch, length in (1, 3), (2, 5):
        arrays = normal(batch, length, 8), normal(batch, 1, 1, length)
        assert_same(eager(froog.jit(model), *arrays), session(path)(*arrays))
    assert operations(model, *arrays) & {"attention", "normalize"} == (
        {"attention", "normalize"} if axis < 0 else set()
    )


def test_loops_and_branches_are_compiled(write):
    path = write("""g (float[2] x) => (float[2] y) <int64 most = {99}, bool yes = {1}, float limit = {50}> {
        y = Loop(most, yes, x) <body = b (int64 i, bool going, float[2] old) => (bool more, float[2] new) {
            new = Add(old, old)
            total = ReduceSum<keepdims = 0>(new)
            more = Less(total, limit)
        }>
    }""")
    model = froog.onnx.load(path)
    for x in np.float32([1, 2]), np.float32([9, 9]):
        assert_same(eager(froog.jit(model), x) + eager(model, x), session(path)(x) * 2)
    assert "while" in operations(model, x)


def test_shapes_that_depend_on_data_run_eagerly(write):
    model = froog.onnx.load(write("g (float[N] x) => (int64[1, M] y) { y = NonZero(x) }"))
    assert model(np.float32([0, 2, 3])).tolist() == [[1, 2]]
    jitted = froog.jit(model)
    with pytest.warns(UserWarning, match="NonZero.*runs eagerly"):
        assert jitted(np.float32([0, 2, 3])).tolist() == [[1, 2]]
    assert jitted(np.float32([1, 0, 0])).tolist() == [[0]]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "a = own.Magic(x) b = TfIdfVectorizer(a) y = Relu<slope = 2>(b)",
            "Relu with .*slope.*TfIdf.*own.Magic",
        ),
        ("a = Add(x, y) y = Relu(a)", "has a cycle"),
        ("y = Relu(nothing)", "nothing defines it"),
        ("y = Relu(x) y = Neg(x)", "two nodes define"),
    ],
)
def test_bad_graphs(write, nodes, message):
    with pytest.raises(ValueError, match=message):
        froog.onnx.load(write(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_cut_files(mlp):
    whole = mlp.read_bytes()
    for length in 0, 1, 40, len(whole) // 2, len(whole) - 1:
        mlp.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            froog.onnx.load(mlp)


def test_a_name_that_is_not_text(mlp):
    mlp.write_bytes(mlp.read_bytes().replace(b"Relu", b"Rel\xff"))
    with pytest.raises(ValueError, match="damaged"):
        froog.onnx.load(mlp)


def test_absurd_sizes(mlp, write):
    model = onnx.load(mlp)
    model.graph.initializer[0].dims[0] = 2**50
    onnx.save(model, mlp)
    with pytest.raises(ValueError, match="'table'.*more than"):
        froog.onnx.load(mlp)
    with pytest.raises(ValueError, match="ConstantOfShape.*more than"):
        text = "g (float x) => (float[N] y) { zeros = ConstantOfShape(size) y = Add(zeros, x) }"
        froog.onnx.load(write(text, size=np.array([2**40])))(1.0)


def test_external_data_stays_in_the_models_folder(mlp, tmp_path):
    ids, path = np.array([1, 2]), tmp_path / "inner" / "model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load(mlp), path, save_as_external_data=True, location="weights")
    assert_same(eager(froog.onnx.load(path), ids), session(mlp)(ids))
    path.with_name("weights").rename(tmp_path / "weights")
    path.with_name("link").symlink_to(tmp_path / "weights")
    path.with_name("short").write_bytes(b"1234")
    places = dict.fromkeys(["../weights", str(tmp_path / "weights"), "link"], "outside the model's folder")
    for place, message in (places | {"weights": "is missing", "short": "cut short"}).items():
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = place
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match=message):
            froog.onnx.load(path)
