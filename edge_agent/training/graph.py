"""Builds ONNX graphs, or adds to existing ones, for what the exporters of scikit-learn and PyTorch cannot give."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSETS = {"": 17, "ai.onnx.ml": 3}

Shape = Sequence[int | str | None]  # None or a name is an axis of any length


class Graph:
    """A tensor is known by its name. Any other operand becomes a constant: whole numbers as int64, the rest double.

    New tensors are numbered after `prefix`, which keeps them apart from those that the model has already.
    """

    def __init__(self, model: onnx.ModelProto, prefix: str = "") -> None:
        self.model, self.prefix = model, prefix
        self._graph = model.graph

    @classmethod
    def empty(cls, name: str, prefix: str = "") -> Self:
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return cls(helper.make_model(helper.make_graph([], name, [], []), opset_imports=opsets, ir_version=8), prefix)

    @classmethod
    def load(cls, data: bytes, prefix: str = "") -> Self:
        model = onnx.load_from_string(data)
        if not any(opset.domain == "" for opset in model.opset_import):  # a lone tree or linear model needs none
            model.opset_import.append(helper.make_opsetid("", OPSETS[""]))
        return cls(model, prefix)

    def serialise(self) -> bytes:
        data: bytes = self.model.SerializeToString(deterministic=True)
        return data

    def add_input(self, name: str, shape: Shape) -> None:
        self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def add_output(self, name: str, shape: Shape | None) -> None:
        """It becomes the first output."""
        self._graph.output.insert(0, helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def rename(self, old: str, new: str) -> None:
        """In the nodes only, so that a node added later can give the model's output of that name."""
        for node in self._graph.node:
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]

    def constant(self, value: Any, name: str | None = None) -> str:
        name = name or f"{self.prefix}constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        output = output or f"{self.prefix}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def double(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=TensorProto.DOUBLE)

    def single(self, tensor: str, output: str | None = None) -> str:
        return self.op("Cast", tensor, output=output, to=TensorProto.FLOAT)

    def sum(self, tensor: str, axis: int, keep: bool = True) -> str:
        return self.op("ReduceSum", tensor, [axis], keepdims=int(keep))

    def stack(self, tensors: list[str]) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", tensor, [0]) for tensor in tensors), axis=0)

    def store_in_half_precision(self, larger_than: int) -> None:
        """Halves the file. Constants with more values than that are stored as float16, and cast back to compute."""
        for tensor in self._graph.initializer:
            if (values := numpy_helper.to_array(tensor)).size > larger_than:
                name = tensor.name
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
                self._graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
