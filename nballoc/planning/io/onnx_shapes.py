"""The element type and shape of each value of an ONNX graph, from onnx's shape inference."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from nballoc.allocators.arrays import Shape, as_shape
from nballoc.units import as_count

_LARGEST_SHAPE_DATA = 1024  # elements; larger initializers are weights, which no shape depends on


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def initializer_names(graph: Any) -> list[str]:
    sparse = [each.values for each in graph.sparse_initializer]
    return [each.name for each in (*graph.initializer, *sparse)]


def infer_tensors(
    onnx: Any, model: Any, names: list[str], dims: Mapping[str, Any] | None, folder: str | None
) -> dict[str, tuple[int, Shape]]:
    """The element type and shape of each named value. Changes `model`."""
    known = _Dims(dims)
    _declare_initializers(onnx, model, folder)
    declared = {dim.dim_param for each in _all_values(model.graph) for dim in _dims_of(each)}
    known.fill(model.graph)
    while True:
        try:
            model = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            hint = " with these dims" if dims else ""
            raise ValueError(f"the model's shapes do not agree{hint}: {error}".strip()) from None
        changes = known.fill(model.graph), _declare_dropout_masks(onnx, model)
        if not any(changes):
            break
    types = {each.name: each.type for each in _values(model.graph)}
    tensors = {name: _tensor(onnx, name, types.get(name), declared) for name in names}
    if unused := [key for key in known.sizes if key not in known.used]:
        warnings.warn(f"dims has entries that the model does not use: {unused}", stacklevel=3)
    return tensors


class _Dims:
    """The `dims` argument, and which of its entries have found a use."""

    def __init__(self, dims: Mapping[str, Any] | None) -> None:
        if not isinstance(dims, Mapping | None):
            raise TypeError(f"dims must map names to sizes, not be a {type(dims).__name__}")
        self.sizes: dict[str, int | Shape] = {
            key: as_shape(size)
            if isinstance(size, tuple | list)
            else as_count(size, f"dims[{key!r}]")
            for key, size in (dims or {}).items()
        }
        self.used: set[str] = set()

    def fill(self, graph: Any) -> bool:
        """Write the sizes into every dimension that they name. Returns whether any was open."""
        filled = [self._fill_value(each) for each in _all_values(graph)]
        return any(filled)

    def _fill_value(self, value: Any) -> bool:
        if not value.type.HasField("tensor_type"):
            return False
        name, tensor = value.name, value.type.tensor_type
        whole, has_changed = self.sizes.get(name), False
        if isinstance(whole, tuple):
            self.used.add(name)
            if not tensor.HasField("shape"):
                has_changed = True
                tensor.shape.SetInParent()
                for _ in whole:
                    tensor.shape.dim.add()
            if (rank := len(tensor.shape.dim)) != len(whole):
                raise ValueError(f"dims gives {name!r} the shape {whole}, but its rank is {rank}")
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.dim_value < 0:  # how some exporters write "unknown"
                dim.ClearField("dim_value")
            sizes = [whole[axis]] if isinstance(whole, tuple) else []
            for key in (f"{name}[{axis}]", dim.dim_param):
                if isinstance(size := self.sizes.get(key), int):
                    self.used.add(key)
                    sizes.append(size)
            for size in sizes:
                if not dim.HasField("dim_value"):
                    dim.dim_value, has_changed = size, True
                elif dim.dim_value != size:
                    raise ValueError(
                        f"dims makes axis {axis} of {name!r} {size}, but it is {dim.dim_value}"
                    )
        return has_changed


def _values(graph: Any) -> list[Any]:
    """The declared values. Of two with one name, the later is the more exact."""
    return [*graph.value_info, *graph.output, *graph.input]


def _all_values(graph: Any) -> Iterator[Any]:
    yield from _values(graph)
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _all_values(inner)


def _dims_of(value: Any) -> Any:
    return value.type.tensor_type.shape.dim


def _declare_initializers(onnx: Any, model: Any, folder: str | None) -> None:
    """List each initializer as a dense input, and drop the data that no shape can depend on."""
    graph, external = model.graph, onnx.external_data_helper
    layouts = {each.name: (each.data_type, list(each.dims)) for each in graph.initializer}
    for each in graph.sparse_initializer:
        layouts[each.values.name] = each.values.data_type, list(each.dims)
    graph.ClearField("sparse_initializer")
    small = [each for each in graph.initializer if math.prod(each.dims) <= _LARGEST_SHAPE_DATA]
    for each in small:
        is_index = each.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        if folder is not None and is_index and external.uses_external_data(each):
            try:
                external.load_external_data_for_tensor(each, folder)
            except (OSError, onnx.checker.ValidationError):
                continue  # if a shape needs it, that shape is reported as unknown
            each.data_location = onnx.TensorProto.DEFAULT
    _replace(graph, "initializer", [e for e in small if not external.uses_external_data(e)])
    inputs = [each for each in graph.input if each.name not in layouts]
    inputs += [onnx.helper.make_tensor_value_info(name, *each) for name, each in layouts.items()]
    _replace(graph, "input", inputs)


def _replace(graph: Any, field: str, items: list[Any]) -> None:
    graph.ClearField(field)
    getattr(graph, field).extend(items)


def _declare_dropout_masks(onnx: Any, model: Any) -> bool:
    """Before opset 10 a mask is like the input, which onnx does not infer. Returns if any was."""
    graph = model.graph
    values = {each.name: each for each in _values(graph)}
    has_changed = False
    for node in graph.node:
        if node.op_type != "Dropout" or node.domain not in ("", "ai.onnx"):
            continue
        source = values.get(node.input[0]) if node.input else None
        if source is None or not source.type.tensor_type.HasField("shape"):
            continue
        for name in filter(None, node.output[1:]):
            mask = values[name] if name in values else graph.value_info.add(name=name)
            tensor = mask.type.tensor_type
            is_known = all(dim.HasField("dim_value") for dim in _dims_of(source))
            if is_known and not tensor.HasField("shape"):
                tensor.elem_type = tensor.elem_type or source.type.tensor_type.elem_type
                tensor.shape.CopyFrom(source.type.tensor_type.shape)
                tensor.shape.SetInParent()
                has_changed = True
    return has_changed


def _tensor(onnx: Any, name: str, kind: Any, declared: set[str]) -> tuple[int, Shape]:
    which = None if kind is None else kind.WhichOneof("value")
    if which not in (None, "tensor_type"):
        noun = which.removesuffix("_type").replace("_", " ")
        raise ValueError(f"{name!r} has the type {noun}; only dense tensors have a fixed size")
    if which is None or not kind.tensor_type.elem_type:
        raise ValueError(
            f"onnx cannot infer the type of {name!r}; declare it in the graph's value_info"
        )
    tensor = kind.tensor_type
    if tensor.elem_type == onnx.TensorProto.STRING:
        raise ValueError(f"{name!r} holds strings, which have no fixed size")
    if not tensor.HasField("shape"):
        raise ValueError(f"the shape of {name!r} is unknown; give it with dims={{{name!r}: (...)}}")
    for axis, dim in enumerate(tensor.shape.dim):
        if not dim.HasField("dim_value"):
            is_named = dim.dim_param and dim.dim_param in declared
            key = dim.dim_param if is_named else f"{name}[{axis}]"
            raise ValueError(
                f"dimension {key!r} (axis {axis} of {name!r}) is unknown; "
                f"give its size with dims={{{key!r}: ...}}"
            )
    return tensor.elem_type, tuple(dim.dim_value for dim in tensor.shape.dim)
