"""An ONNX model without its weights: how to load one, and how to walk it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nballoc.units import require_type

LARGEST_SHAPE_DATA = 1024  # elements; larger tensors are weights, which no shape depends on


def is_standard(node_or_opset: Any) -> bool:
    return node_or_opset.domain in ("", "ai.onnx")


def standard_opset(model: Any) -> int:
    return max((each.version for each in model.opset_import if is_standard(each)), default=1)


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def initializer_names(graph: Any) -> list[str]:
    sparse = [each.values for each in graph.sparse_initializer]
    return [each.name for each in (*graph.initializer, *sparse)]


def declared_values(graph: Any) -> list[Any]:
    """Of two with one name, the later is the more exact."""
    return [*graph.value_info, *graph.output, *graph.input]


def own_copy(onnx: Any, source: Any) -> Any:
    """A model that may be changed. Of a file's external data, it has the small tensors."""
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ValueError("the model has no graph")
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return model
    require_type(source, str | os.PathLike, "expected an onnx.ModelProto or a path")
    path = os.fspath(source)
    try:
        model = onnx.load(path, load_external_data=False)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # the parser of each format has errors of its own
        raise ValueError(f"{path} is not an ONNX model: {error}") from None
    if not (model.HasField("graph") and model.ir_version):
        raise ValueError(f"{path} is not an ONNX model: it has no graph or no IR version")
    _load_small_tensors(onnx, model, os.path.dirname(os.path.abspath(path)))
    return model


def _load_small_tensors(onnx: Any, model: Any, folder: str) -> None:
    """If one cannot be read and a shape needs it, that shape is reported as unknown."""
    external = onnx.external_data_helper
    for tensor in (each for body in (model.graph, *model.functions) for each in _tensors(body)):
        if external.uses_external_data(tensor) and _is_small(tensor):
            with suppress(OSError, ValueError, onnx.checker.ValidationError):
                external.load_external_data_for_tensor(tensor, folder)
                tensor.data_location = onnx.TensorProto.DEFAULT


def _tensors(graph_or_function: Any) -> Iterator[Any]:
    yield from getattr(graph_or_function, "initializer", ())
    for node in graph_or_function.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _is_small(tensor: Any) -> bool:
    return bool(math.prod(tensor.dims) <= LARGEST_SHAPE_DATA)


def spell_out_defaults(onnx: Any, model: Any) -> None:
    """onnx infers some operators from their definitions, and forgets their defaults in there."""
    opset = standard_opset(model)
    for node in filter(is_standard, model.graph.node):
        with suppress(onnx.defs.SchemaError):
            schema = onnx.defs.get_schema(node.op_type, opset)
            if not schema.has_type_and_shape_inference_function:
                given = {"", *(each.name for each in node.attribute)}
                defaults = (each.default_value for each in schema.attributes.values())
                node.attribute.extend(each for each in defaults if each.name not in given)


def drop_weights(onnx: Any, graph: Any) -> None:
    """List each constant as a dense input, and keep only the data that a shape may depend on."""

    def is_kept(tensor: Any) -> bool:
        return _is_small(tensor) and not onnx.external_data_helper.uses_external_data(tensor)

    layouts = {each.name: (each.data_type, list(each.dims)) for each in graph.initializer}
    for each in graph.sparse_initializer:
        layouts[each.values.name] = each.values.data_type, list(each.dims)
    graph.ClearField("sparse_initializer")
    _replace(graph, "initializer", list(filter(is_kept, graph.initializer)))
    nodes = []
    for node in graph.node:
        if (tensor := _constant_of(node)) is None or is_kept(tensor):
            nodes.append(node)
        else:
            layouts[node.output[0]] = tensor.data_type, list(tensor.dims)
    _replace(graph, "node", nodes)
    inputs = [each for each in graph.input if each.name not in layouts]
    inputs += [onnx.helper.make_tensor_value_info(name, *each) for name, each in layouts.items()]
    _replace(graph, "input", inputs)


def _constant_of(node: Any) -> Any:
    if node.op_type == "Constant" and is_standard(node) and node.output:
        return next((each.t for each in node.attribute if each.HasField("t")), None)
    return None


def _replace(graph: Any, field: str, items: list[Any]) -> None:
    graph.ClearField(field)
    getattr(graph, field).extend(items)
