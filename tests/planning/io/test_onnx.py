import math
import re
from pathlib import Path

import numpy as np
import pytest

from nballoc import BufferKind, assign_buffers, buffers_from_onnx
from nballoc.cli.main import main

onnx = pytest.importorskip("onnx")
reference = pytest.importorskip("onnx.reference")
parse = pytest.importorskip("onnx.parser").parse_model

TEMP, PARAMETER, CONSTANT, LIVE_OUT, THREAD_LOCAL = BufferKind
SHIPPED = Path(onnx.__file__).parent / "backend" / "test" / "data"
NETWORK = """
    net (float[N, 2, 4] x, float[8, 8] w) => (float[N, 8] y, float[N, 8] mid) {
        rest = Constant <value = int64[1] {-1}> ()
        rows = Shape <end = 1> (x)
        shape = Concat <axis = 0> (rows, rest)
        flat = Reshape(x, shape)
        a = MatMul(flat, w)
        b = Tanh(a)
        mid = MatMul(b, w)
        c = Add(mid, a)
        d = Sigmoid(c)
        e = MatMul(d, w)
        f = Mul(e, flat)
        y = Softmax(f)
    }"""


def model_of(graph, opset=21):
    return parse(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')


def network():
    model = model_of(NETWORK)
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def by_name(model, **options):
    return {each.name: each for each in buffers_from_onnx(model, **options)}


def test_roles_lifetimes_and_propagated_shapes():
    model = network()
    before = model.SerializeToString()
    found = by_name(model, dims={"N": 3})
    assert model.SerializeToString() == before
    summary = {
        name: (each.kind, each.lower, each.upper, each.shape) for name, each in found.items()
    }
    assert summary["x"] == (PARAMETER, 0, 4, (3, 2, 4))
    assert summary["w"] == (CONSTANT, 0, 10, (8, 8))
    assert summary["rest"] == (CONSTANT, 0, 3, (1,))
    assert summary["flat"] == (TEMP, 3, 11, (3, 8))
    assert summary["mid"] == (LIVE_OUT, 6, 12, (3, 8))


@pytest.mark.parametrize("may_alias", [False, True])
def test_a_graph_run_in_its_assigned_places_gives_the_reference_outputs(may_alias):
    model, rng = network(), np.random.default_rng(1)
    buffers = buffers_from_onnx(model, dims={"N": 5})
    assignment = assign_buffers(buffers, allow_input_output_aliasing=may_alias)
    assert assignment.stats.total_allocation_bytes < 0.7 * sum(each.size for each in buffers)
    constants = {"w": onnx.numpy_helper.to_array(model.graph.initializer[0]), "rest": [-1]}
    bound = assignment.bind(parameters=[np.zeros((5, 2, 4), np.float32)], constants=constants)
    for _ in range(2):
        inputs = {"x": rng.normal(size=(5, 2, 4)).astype(np.float32)}
        bound.load(inputs)
        for node in model.graph.node[1:]:
            feeds, place = {name: bound[name] for name in node.input}, bound[node.output[0]]
            assert not any(np.shares_memory(place, each) for each in feeds.values())
            (place[...],) = reference.ReferenceEvaluator(node).run(None, feeds)
        y, mid = reference.ReferenceEvaluator(model).run(None, inputs)
        np.testing.assert_allclose(bound["y"], y, rtol=1e-5)
        np.testing.assert_allclose(bound["mid"], mid, rtol=1e-5)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_shipped_networks(path):
    buffers = buffers_from_onnx(path)
    assert [each.shape for each in buffers if each.kind == PARAMETER] == [(1, 3, 224, 224)]
    assert [each.size for each in buffers if each.kind == LIVE_OUT] == [4000]
    assignment = assign_buffers(buffers, timeout=0)
    assignment.validate()
    assert assignment.stats.total_allocation_bytes < sum(each.size for each in buffers)


def test_values_used_in_nested_subgraphs_stay_live():
    found = by_name(
        model_of("""
        g (bool c, float[4] x) => (float[4] y) {
            deep = Neg(x)
            near = Abs(x)
            unused = Exp(x)
            y = If (c) <
                then_branch = t () => (float[4] inner) {
                    inner = If (c) <
                        then_branch = tt () => (float[4] p) { p = Relu(deep) },
                        else_branch = te () => (float[4] q) { q = Relu(x) }>
                },
                else_branch = e () => (float[4] r) { r = Identity(near) }>
        }""")
    )
    uppers = {name: each.upper for name, each in found.items()}
    assert uppers == {"c": 4, "x": 4, "deep": 4, "near": 4, "unused": 3, "y": 4}


def test_a_sparse_initializer_is_a_dense_constant():
    model = model_of("g (float[3, 4] x) => (float[3, 4] y) { t = Add(x, s) y = Neg(t) }")
    values = onnx.numpy_helper.from_array(np.ones(1, np.float32), "s")
    indices = onnx.numpy_helper.from_array(np.array([5]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3, 4]))
    found = by_name(model)
    assert (found["s"].kind, found["s"].size, found["t"].shape) == (CONSTANT, 48, (3, 4))


def test_an_input_that_is_an_output_is_never_overwritten():
    model = model_of("g (float[4] x) => (float[4] x, float[4] y) { t = Neg(x) y = Neg(t) }")
    assignment = assign_buffers(buffers_from_onnx(model), allow_input_output_aliasing=True)
    assert assignment.slice("x").allocation.is_readonly


def test_unknown_dimensions_are_named():
    with pytest.raises(ValueError, match=r"dimension 'N' \(axis 0 of 'x'\).*dims=\{'N'"):
        buffers_from_onnx(network())
    model = model_of("g (float[?] x) => (int64[?, ?] y) { t = NonZero(x) y = Neg(t) }")
    with pytest.raises(ValueError, match=r"dims=\{'x\[0\]'"):
        buffers_from_onnx(model)
    with pytest.raises(ValueError, match=r"dims=\{'t\[1\]'"):
        buffers_from_onnx(model, dims={"x": (9,)})
    assert by_name(model, dims={"x[0]": 9, "t[1]": 5})["y"].shape == (1, 5)


def test_wrong_dims():
    model = model_of("g (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    with pytest.raises(ValueError, match="do not agree with these dims"):
        buffers_from_onnx(model, dims={"N": 2, "M": 3})
    with pytest.raises(ValueError, match="must not be negative"):
        buffers_from_onnx(model, dims={"N": -2})
    with pytest.warns(UserWarning, match=r"does not use: \['K'\]"):
        buffers_from_onnx(model, dims={"N": 2, "M": 2, "K": 1})


@pytest.mark.parametrize(
    "name", sorted({*onnx.TensorProto.DataType.keys()} - {"UNDEFINED", "STRING"})
)
def test_every_element_type_has_the_size_in_its_name(name):
    bits = {"BOOL": 8, "FLOAT": 32, "DOUBLE": 64}.get(name) or int(re.search(r"\d+", name)[0])
    model = model_of("g (float[5] x) => (float[5] x) {}")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.DataType.Value(name)
    (buffer,) = buffers_from_onnx(model)
    assert buffer.size == math.ceil(5 * bits / 8)
    assert bits >= 8 or buffer.dtype == np.uint8


def test_a_dtype_that_is_too_wide_is_not_believed(monkeypatch):
    """This is the answer of onnx 1.18."""
    monkeypatch.setattr(onnx.helper, "tensor_dtype_to_np_dtype", lambda _: np.dtype("float32"))
    assert by_name(model_of("g (bfloat16[5] x) => (bfloat16[5] x) {}"))["x"].size == 10


OUTER = "one = Constant <value_ints = [1]> () column = Unsqueeze(q, one) "
FLATTEN = "n = Size(outer) shape = Unsqueeze(n, zero) y = Reshape(outer, shape)"


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        *((OUTER + f"y = {name}(column, k)", (4, 6)) for name in ("Mul", "Add", "Sub")),
        (OUTER + "outer = Mul(column, k) zero = Constant <value_ints = [0]> () " + FLATTEN, (24,)),
        (
            """s = Shape(k) two = Constant <value_ints = [2]> () half = Div(s, two)
            shape = Concat <axis = 0> (two, half) y = Reshape(k, shape)""",
            (2, 3),
        ),
        (
            """a = Size(q) b = Size(k) one = Constant <value_int = 1> () r = Range(a, b, one)
            y = ConstantOfShape(r)""",
            (4, 5),
        ),
        (
            """s = Shape(k) c = Constant <value = bool {1}> () y = If (c) <
            then_branch = t () => (float[?] a) { a = ConstantOfShape(s) },
            else_branch = e () => (float[?] b) { b = Neg(k) }>""",
            (6,),
        ),
    ],
)
def test_shapes_that_the_graph_computes(body, shape):
    model = model_of(f"g (float[4] q, float[6] k) => (float[] y) {{ {body} }}")
    assert by_name(model)["y"].shape == shape


def test_a_computed_shape_must_agree_with_the_declared_one():
    model = model_of("g (float[4] x) => (float[5] y) { s = Shape(x) y = ConstantOfShape(s) }")
    with pytest.raises(ValueError, match="do not agree: axis 0 of 'y' is 4, not 5"):
        buffers_from_onnx(model)


def test_a_long_vector_is_not_taken_for_a_shape():
    model = model_of(f"g (float[{2**40}] x) => (float[] y) {{ y = Add(x, x) }}")
    assert by_name(model)["y"].size == 2**42


def test_an_operator_that_onnx_infers_from_its_definition():
    model = model_of("g (float[3, 3, 3, 1] x) => (float[] y) { y = MeanVarianceNormalization(x) }")
    assert by_name(model)["y"].shape == (3, 3, 3, 1)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("g (string[2] x) => (string[2] y) { y = Identity(x) }", "'x' holds strings"),
        (
            "g (float[2] x) => (int64 y) { s = SequenceConstruct(x) y = SequenceLength(s) }",
            "'s' has the type sequence",
        ),
        ("g (float[2] x) => (float[2] y) { y = Neg(t) t = Neg(x) }", "reads 't', which nothing"),
    ],
)
def test_refused_graphs(graph, message):
    with pytest.raises(ValueError, match=message):
        buffers_from_onnx(model_of(graph))


@pytest.mark.parametrize("content", [b"", b"id,lower,upper,size\n", b"\x08\x01", bytes(range(256))])
def test_a_file_that_is_no_model(tmp_path, content):
    (path := tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.onnx is not an ONNX model"):
        buffers_from_onnx(path)


def test_external_data_is_read_only_for_shapes(tmp_path):
    model = model_of("g (float[6] x) => (float[?, ?] y) { y = Reshape(x, shape) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 3]), "shape"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert by_name(tmp_path / "m.onnx")["y"].shape == (2, 3)


def external_constant(name, values):
    tensor = onnx.numpy_helper.from_array(np.array(values))
    return onnx.helper.make_node("Constant", [], [name], value=tensor)


def save_apart(model, path):
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **options)


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
@pytest.mark.parametrize(
    ("node", "values", "shape"),
    [("Reshape(x, c)", [3, 2], (3, 2)), ('Resize(x, "", c)', np.float32([2, 1]), (4, 3))],
)
def test_external_constants_are_read_wherever_they_are(
    tmp_path, monkeypatch, place, node, values, shape
):
    branch = f"() => (float[] z) {{ z = {node} }}"
    body = {
        "graph": f"y = {node}",
        "subgraph": f"y = If (b) <then_branch = t {branch}, else_branch = e {branch}>",
        "function": "y = own.f(x)",
    }[place]
    model = parse(f"""<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        g (float[2, 3] x, bool b) => (float[] y) {{ {body} }}
        <domain: "own", opset_import: ["" : 21]> f (x) => (z) {{ z = {node} }}""")
    branches = [each.g for each in model.graph.node[0].attribute]
    for each in (*model.functions, *(branches or [model.graph])):
        each.node.insert(0, external_constant("c", values))
    monkeypatch.chdir(tmp_path)
    save_apart(model, "m.onnx")
    assert by_name("m.onnx")["y"].shape == shape


def test_a_shape_in_a_missing_data_file_is_unknown(tmp_path):
    model = model_of("g (float[6] x) => (float[?, ?] y) { y = Reshape(x, c) }")
    model.graph.node.insert(0, external_constant("c", [2, 3]))
    save_apart(model, tmp_path / "m.onnx")
    (tmp_path / "data").unlink()
    with pytest.raises(ValueError, match=r"'y\[0\]'.* is unknown"):
        buffers_from_onnx(tmp_path / "m.onnx")
    assert by_name(tmp_path / "m.onnx", dims={"y": (2, 3)})["c"].kind == CONSTANT


def test_the_plan_command_takes_a_whole_shape(tmp_path, capsys):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[] x) => (float[] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), path := str(tmp_path / "model.onnx"))
    assert main(["plan", path]) == 2
    assert "--dim NAME=N,N" in capsys.readouterr().err
    for shape, nbytes in {"8,3": 96, "8,": 32}.items():
        assert main(["plan", path, "--dim", f"x={shape}"]) == 0
        assert f" {nbytes} bytes" in capsys.readouterr().out
    assert main(["plan", "table.csv", "--dim", "x=8"]) == 2
    assert "--dim is for a .onnx model" in capsys.readouterr().err
