"""A small builder for ONNX graphs."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from askwood.utils.errors import AskwoodError

ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 5
OPSET = 21
IR_VERSION = 10


class GraphBuilder:
    """Collects nodes. An array given as an input or an attribute becomes a constant tensor."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise AskwoodError("This needs ONNX: pip install 'askwood[onnx]'") from error
        self._helper = onnx.helper
        self._make_tensor = onnx.numpy_helper.from_array
        self._names = (f"askwood/{index}" for index in itertools.count())
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def add_input(self, name: str, dtype: Any, *row_shape: int) -> str:
        if name in ("", "prediction", "probabilities") or name.startswith("askwood/"):
            raise AskwoodError(f"An ONNX input cannot be called {name!r}. Rename the column.")
        self._inputs.append(self._make_value_info(name, dtype, row_shape))
        return name

    def add_output(self, name: str, value: str, dtype: Any, *row_shape: int) -> None:
        self._nodes.append(self._helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._make_value_info(name, dtype, row_shape))

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[str]:
        input_names = [
            value if isinstance(value, str) else self.add_node("Constant", value=np.array(value))
            for value in inputs
        ]
        attributes = {
            name: self._make_tensor(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        outputs = list(itertools.islice(self._names, output_count))
        self._nodes.append(self._helper.make_node(operator, input_names, outputs, **attributes))
        return outputs

    def build_branch(self, build_value: Callable[[GraphBuilder], str], dtype: Any) -> Any:
        """Return a subgraph for `If` whose output, one value per row, `build_value` adds."""
        branch = copy.copy(self)
        branch._nodes = []
        branch._outputs = []
        branch.add_output(next(self._names), build_value(branch), dtype)
        return self._helper.make_graph(branch._nodes, next(self._names), [], branch._outputs)

    def build_model(self) -> Any:
        helper = self._helper
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
        return helper.make_model(
            helper.make_graph(self._nodes, "askwood", self._inputs, self._outputs),
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="askwood",
        )

    def _make_value_info(self, name: str, dtype: Any, row_shape: tuple[int, ...]) -> Any:
        element_type = self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._helper.make_tensor_value_info(name, element_type, ["rows", *row_shape])
