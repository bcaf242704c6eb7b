"""A small builder of ONNX graphs, for the models that skl2onnx cannot convert."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edge_agent.analysis.table import LIMIT, Scaler
from edge_agent.training.export import INPUT, OUTPUT

OPSETS = {"": 17, "ai.onnx.ml": 3}


class Graph:
    """A tensor is known by its name. Any other operand becomes a constant: whole numbers as int64, the rest double."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"analysis_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def double(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=TensorProto.DOUBLE)

    def single(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=TensorProto.FLOAT)

    def sum(self, tensor: str, axis: int, keep: bool = True) -> str:
        return self.op("ReduceSum", tensor, [axis], keepdims=int(keep))

    def stack(self, tensors: list[str]) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", tensor, [0]) for tensor in tensors), axis=0)

    def scaled(self, tensor: str, scaler: Scaler) -> str:
        scores = self.op("Mul", self.op("Sub", self.double(tensor), scaler.centre), scaler.factor)
        return self.op("Clip", self.op("Where", self.op("IsNaN", scores), 0.0, scores), -LIMIT, LIMIT)

    def answer(self, probabilities: str) -> None:
        self.nodes.append(helper.make_node("Cast", [probabilities], [OUTPUT], to=TensorProto.FLOAT))

    def model(self, name: str, columns: int, classes: int) -> bytes:
        """From INPUT (n, columns) to OUTPUT (n, classes)."""
        ends = [
            [helper.make_tensor_value_info(end, TensorProto.FLOAT, [None, width])]
            for end, width in ((INPUT, columns), (OUTPUT, classes))
        ]
        graph = helper.make_graph(self.nodes, name, ends[0], ends[1], self.constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        data: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString(deterministic=True)
        return data

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"analysis_constant_{len(self.constants)}"))
        return self.constants[-1].name
