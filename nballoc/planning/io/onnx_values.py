"""The shapes that an ONNX graph computes, as in `Reshape(x, Concat(Shape(x)[:1], [-1]))`.

onnx's own `data_prop` knows few operators, and takes every vector for a shape, so it refuses
valid models such as an outer product. This walks the graph once instead, and runs the nodes whose
inputs are small and known.
"""

import math
from typing import Any

import numpy as np

from nballoc.allocators.arrays import Shape
from nballoc.planning.io.onnx_model import (
    LARGEST_SHAPE_DATA,
    declared_values,
    is_standard,
    standard_opset,
    subgraphs,
)

_MEASURES = ("Shape", "Size")  # they read only the shape of their input
_ARITHMETIC = frozenset(
    """
    Abs Add And Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div Equal Expand Flatten
    Floor Gather Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow
    Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round Slice Split Sqrt Squeeze
    Sub Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


def declare_computed_shapes(onnx: Any, model: Any) -> bool:
    """Write them into the main graph. Returns whether any was new.

    Raises onnx's `InferenceError` where they contradict the graph.
    """
    walk = _Walk(onnx, model)
    for node in model.graph.node:
        if is_standard(node) and not any(subgraphs(node)):
            walk.infer(node)
            walk.evaluate(node)
    return walk.has_changed


def fixed_shape(value: Any) -> Shape | None:
    """The shape of a declared value, if it is a tensor and every dimension is known."""
    if value is None or not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    is_fixed = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    return tuple(dim.dim_value for dim in dims) if is_fixed else None


class _Walk:
    def __init__(self, onnx: Any, model: Any) -> None:
        self._onnx, self._model = onnx, model
        self._opset = standard_opset(model)
        self._values = {each.name: each for each in declared_values(model.graph)}
        self._contents = {each.name: each for each in model.graph.initializer}
        self.has_changed = False

    def infer(self, node: Any) -> None:
        """Run onnx's inference on one node, with the contents that are known by now."""
        onnx, inputs = self._onnx, list(filter(None, node.input))
        contents = {name: self._contents[name] for name in inputs if name in self._contents}
        is_open = any(fixed_shape(self._values.get(name)) is None for name in node.output)
        if not (is_open or contents) or not all(name in self._values for name in inputs):
            return
        types = {"": onnx.TypeProto()} | {name: self._values[name].type for name in inputs}
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset)
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, contents, opset_imports=self._model.opset_import
            )
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, ValueError):
            return  # it is stricter about types than the inference of a whole model
        for name, kind in found.items():
            if name and kind.tensor_type.HasField("shape"):
                self._declare(name, kind.tensor_type)

    def _declare(self, name: str, found: Any) -> None:
        if name not in self._values:
            self._values[name] = self._model.graph.value_info.add(name=name)
        tensor = self._values[name].type.tensor_type
        if not tensor.HasField("shape"):
            tensor.CopyFrom(found)
            self.has_changed = True
        if len(tensor.shape.dim) != len(found.shape.dim):
            raise self._conflict(f"{name!r} has rank {len(found.shape.dim)}", len(tensor.shape.dim))
        for axis, (dim, new) in enumerate(zip(tensor.shape.dim, found.shape.dim, strict=True)):
            if not new.HasField("dim_value") or new.dim_value < 0:
                continue
            if not dim.HasField("dim_value"):
                dim.dim_value, self.has_changed = new.dim_value, True
            elif dim.dim_value != new.dim_value:
                raise self._conflict(f"axis {axis} of {name!r} is {new.dim_value}", dim.dim_value)

    def _conflict(self, computed: str, declared: int) -> Any:
        return self._onnx.shape_inference.InferenceError(f"{computed}, not {declared}")

    def evaluate(self, node: Any) -> None:
        """Note the contents of a node's outputs, if they are small and need no run of the model."""
        if node.op_type not in _ARITHMETIC and node.op_type not in _MEASURES:
            return
        shapes = (fixed_shape(self._values.get(name)) for name in node.output)
        if any(shape is None or math.prod(shape) > LARGEST_SHAPE_DATA for shape in shapes):
            return
        from onnx.reference import ReferenceEvaluator

        try:
            feeds = {name: self._input(node, name) for name in filter(None, node.input)}
            graph = self._onnx.GraphProto(node=[node])
            with np.errstate(all="raise"):
                evaluator = ReferenceEvaluator(graph, opsets={node.domain: self._opset})
                results = map(np.asarray, evaluator.run(list(node.output), feeds))
            tensors = map(self._onnx.numpy_helper.from_array, results)
            self._contents.update(zip(node.output, tensors, strict=True))
        except MemoryError:
            raise
        except Exception:  # an input is unknown, or the evaluator lacks this form of the operator
            return

    def _input(self, node: Any, name: str) -> Any:
        if node.op_type in _MEASURES and (shape := fixed_shape(self._values[name])) is not None:
            return np.broadcast_to(np.uint8(0), shape)
        return self._onnx.numpy_helper.to_array(self._contents[name])
