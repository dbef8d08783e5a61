"""`buffers_from_onnx`: the values of an ONNX graph, with their roles and lifetimes."""

from collections.abc import Mapping, Sequence
from typing import Any

from nballoc._extras import import_extra
from nballoc.kinds import BufferKind
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.io.onnx_model import initializer_names, is_standard, own_copy, subgraphs
from nballoc.planning.io.onnx_shapes import infer_tensors

# The types whose NumPy dtype may be wider: packed ones, and before onnx 1.19 all that NumPy lacks.
_BITS = {
    **dict.fromkeys(("INT2", "UINT2"), 2),
    **dict.fromkeys(("INT4", "UINT4", "FLOAT4E2M1"), 4),
    **dict.fromkeys(("FLOAT6E2M3", "FLOAT6E3M2"), 6),
    **dict.fromkeys(("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"), 8),
    "BFLOAT16": 16,
}


def buffers_from_onnx(
    model_or_path: Any, *, dims: Mapping[str, int | Sequence[int]] | None = None
) -> list[Buffer]:
    """A buffer for each value of a model's main graph. Node `i` runs during `[i, i + 1)`.

    Inputs are parameters, initializers and Constant nodes are constants, and outputs live out.

    Args:
        model_or_path: an `onnx.ModelProto`, which is left as it is, or the path of one.
        dims: what the model leaves open: a dimension by its name (`{"batch": 8}`) or by its
            place (`{"x[0]": 8}`), or the whole shape of a value (`{"x": (8, 3)}`).
    """
    onnx = import_extra("onnx", extra="onnx")
    model = own_copy(onnx, model_or_path)
    graph = model.graph
    kinds, lower, upper = _lifetimes(graph)
    numbers = [name for name, kind in kinds.items() if kind == BufferKind.PARAMETER]
    number_of = {name: number for number, name in enumerate(numbers)}
    buffers = []
    for name, (element, shape) in infer_tensors(onnx, model, list(kinds), dims).items():
        life = lower[name], upper[name]
        role: dict[str, Any] = {"kind": kinds[name], "parameter_number": number_of.get(name)}
        bits = _BITS.get(onnx.TensorProto.DataType.Name(element))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        if bits is None or bits == 8 * dtype.itemsize:
            buffers.append(Buffer.array(name, shape, dtype, *life, **role))
        else:
            count = Buffer.array(name, shape, "uint8", *life).size
            buffers.append(Buffer(name, (count * bits + 7) // 8, *life, **role))
    return buffers


def _lifetimes(graph: Any) -> tuple[dict[str, BufferKind], dict[str, int], dict[str, int]]:
    """The kind, `lower` and `upper` of each value, in order of definition."""
    kinds = dict.fromkeys((each.name for each in graph.input), BufferKind.PARAMETER)
    kinds |= dict.fromkeys(initializer_names(graph), BufferKind.CONSTANT)
    lower, upper = dict.fromkeys(kinds, 0), dict.fromkeys(kinds, 1)
    for step, node in enumerate(graph.node):
        for name in _reads(node):
            if name not in kinds:
                raise ValueError(
                    f"node {step} ({node.op_type}) reads {name!r}, which nothing before it defines"
                )
            upper[name] = step + 1
        is_constant = node.op_type == "Constant" and is_standard(node)
        for name in filter(None, node.output):
            if name in kinds:
                raise ValueError(f"node {step} ({node.op_type}) defines {name!r} a second time")
            kinds[name] = BufferKind.CONSTANT if is_constant else BufferKind.TEMP
            lower[name], upper[name] = step, step + 1
    for name in (each.name for each in graph.output):
        if name not in kinds:
            raise ValueError(f"nothing defines the graph's output {name!r}")
        upper[name] = max(len(graph.node), 1)
        if kinds[name] == BufferKind.TEMP:
            kinds[name] = BufferKind.LIVE_OUT
    return kinds, lower, upper


def _reads(node: Any) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs use at any depth."""
    names = list(node.input)
    for graph in subgraphs(node):
        local = {*(each.name for each in graph.input), *initializer_names(graph)}
        for inner in graph.node:
            names += (name for name in _reads(inner) if name not in local)
            local.update(inner.output)
        names += (each.name for each in graph.output if each.name not in local)
    return [name for name in names if name]  # an omitted optional input has no name
