"""Turns a BERT model's safetensors into an 8-bit ONNX file, without PyTorch.

The graph takes one unpadded text, which is how `OnnxEmbedder` runs every model, so it needs no attention mask.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from safetensors import SafetensorError
from safetensors.numpy import load_file

from memlane_memory.errors import EmbedderError
from memlane_memory.ports import Floats

_RUNTIME = "com.microsoft"


class _Graph:
    def __init__(self, tensors: dict[str, Floats], config: dict[str, Any]) -> None:
        self._tensors, self._config = tensors, config
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def encoder(self) -> str:
        table = self._tensors["embeddings.position_embeddings.weight"]
        positions = self._node(
            "Gather", table + self._tensors["embeddings.token_type_embeddings.weight"][0], "position_ids"
        )
        words = self._node("Gather", self._tensors["embeddings.word_embeddings.weight"], "input_ids")
        states = self._normalised("embeddings", words, positions)
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{number}", states)
        return states

    def _layer(self, name: str, states: str) -> str:
        parts = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        weights = np.hstack([self._tensors[f"{part}.weight"].T for part in parts])
        biases = np.concatenate([self._tensors[f"{part}.bias"] for part in parts])
        heads = self._config["num_attention_heads"]
        attended = self._node("Attention", states, weights, biases, domain=_RUNTIME, num_heads=heads)
        states = self._normalised(f"{name}.attention.output", self._dense(f"{name}.attention.output", attended), states)
        inner = self._node("Gelu", self._dense(f"{name}.intermediate", states), domain=_RUNTIME)
        return self._normalised(f"{name}.output", self._dense(f"{name}.output", inner), states)

    def _dense(self, name: str, states: str) -> str:
        product = self._node("MatMul", states, self._tensors[f"{name}.dense.weight"].T)
        return self._node("Add", product, self._tensors[f"{name}.dense.bias"])

    def _normalised(self, name: str, first: str, second: str) -> str:
        scale, shift = (self._tensors[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        total = self._node("Add", first, second)
        return self._node("LayerNormalization", total, scale, shift, epsilon=self._config["layer_norm_eps"])

    def _node(self, operator: str, *inputs: str | Floats, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _constant(self, values: Floats) -> str:
        self.constants.append(numpy_helper.from_array(values.astype(np.float32), f"constant{len(self.constants)}"))
        return self.constants[-1].name


def convert(weights: Path, target: Path) -> None:
    try:
        config = json.loads(weights.with_name("config.json").read_bytes())
        if (config["model_type"], config["hidden_act"]) != ("bert", "gelu"):
            raise EmbedderError("The embedder has no ONNX file, and only BERT models can be converted.")
        graph = _Graph({name.removeprefix("bert."): values for name, values in load_file(weights).items()}, config)
        output = helper.make_tensor_value_info(graph.encoder(), TensorProto.FLOAT, [1, "tokens", config["hidden_size"]])
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise EmbedderError(f"The embedder has no ONNX file, and cannot be converted: {error!r}.") from error
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"]) for name in ("input_ids", "position_ids")
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "bert", inputs, [output], graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)],
        ir_version=8,
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        # The quantiser logs advice for its developers on the root logger.
        logging.disable(logging.WARNING)
        try:
            quantize_dynamic(
                model,
                Path(folder, "model.onnx"),
                per_channel=True,
                extra_options={"DefaultTensorType": TensorProto.FLOAT},
            )
        finally:
            logging.disable(logging.NOTSET)
        Path(folder, "model.onnx").replace(target)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]))
    except EmbedderError as error:
        sys.exit(str(error))
