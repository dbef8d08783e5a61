"""The element type and shape of each value of an ONNX graph, from onnx's shape inference."""

import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from nballoc.allocators.arrays import Shape, as_shape
from nballoc.planning.io.onnx_model import (
    declared_values,
    drop_weights,
    is_standard,
    spell_out_defaults,
    subgraphs,
)
from nballoc.planning.io.onnx_values import declare_computed_shapes, fixed_shape
from nballoc.units import as_count


def infer_tensors(
    onnx: Any, model: Any, names: list[str], dims: Mapping[str, Any] | None
) -> dict[str, tuple[int, Shape]]:
    """The element type and shape of each named value. Changes `model`."""
    known = _Dims(dims)
    drop_weights(onnx, model.graph)
    spell_out_defaults(onnx, model)
    declared = {dim.dim_param for each in _all_values(model.graph) for dim in _dims_of(each)}
    known.fill(model.graph)
    try:
        model = _infer(onnx, model, names, known)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        hint = " with these dims" if dims else ""
        raise ValueError(f"the model's shapes do not agree{hint}: {error}".strip()) from None
    types = {each.name: each.type for each in declared_values(model.graph)}
    tensors = {name: _tensor(onnx, name, types.get(name), declared) for name in names}
    if unused := [key for key in known.sizes if key not in known.used]:
        warnings.warn(f"dims has entries that the model does not use: {unused}", stacklevel=3)
    return tensors


def _infer(onnx: Any, model: Any, names: list[str], known: "_Dims") -> Any:
    """Each source of shapes may help the others, so they take turns until none adds any."""
    infer = functools.partial(onnx.shape_inference.infer_shapes, strict_mode=True)
    while True:
        model = infer(model)
        changes = known.fill(model.graph), _declare_dropout_masks(model.graph)
        if declare_computed_shapes(onnx, model) or any(changes):
            continue
        if (open_count := _count_open(model.graph, names)) == 0:
            return model
        try:  # the last resort, which also looks into subgraphs and functions
            propagated = infer(model, data_prop=True)
        except onnx.shape_inference.InferenceError:  # it refuses some valid models
            return model
        if not known.fill(propagated.graph) and _count_open(propagated.graph, names) == open_count:
            return propagated
        model = propagated


def _count_open(graph: Any, names: list[str]) -> int:
    values = {each.name: each for each in declared_values(graph)}
    return sum(fixed_shape(values.get(name)) is None for name in names)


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


def _all_values(graph: Any) -> Iterator[Any]:
    yield from declared_values(graph)
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _all_values(inner)


def _dims_of(value: Any) -> Any:
    return value.type.tensor_type.shape.dim


def _declare_dropout_masks(graph: Any) -> bool:
    """Before opset 10 a mask is like the input, which onnx does not infer. Returns if any was."""
    values = {each.name: each for each in declared_values(graph)}
    has_changed = False
    for node in graph.node:
        if node.op_type != "Dropout" or not is_standard(node):
            continue
        source = values.get(node.input[0]) if node.input else None
        if source is None or fixed_shape(source) is None:
            continue
        for name in filter(None, node.output[1:]):
            mask = values[name] if name in values else graph.value_info.add(name=name)
            tensor = mask.type.tensor_type
            if not tensor.HasField("shape"):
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
    if tensor.elem_type not in onnx.TensorProto.DataType.values():
        raise ValueError(
            f"{name!r} has the element type {tensor.elem_type}, which onnx {onnx.__version__} "
            "does not know; upgrade onnx"
        )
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
