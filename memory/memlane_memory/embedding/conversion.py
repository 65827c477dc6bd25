"""Converts a sentence model's safetensors into an 8-bit ONNX file, without PyTorch.

Each weight is quantised as it is read, so the whole model is never in memory at full precision. The graph takes one
unpadded text, which is how `OnnxEmbedder` runs every model, so it needs no attention mask.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - Importing it teaches numpy to read bfloat16.
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from memlane_memory.errors import EmbedderError
from memlane_memory.protocols import Floats

_RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
_ROWS_AT_ONCE = 8192
_MOST_POSITIONS = 512
_MASKED = -10_000
"""The attention bias that hides a token."""

Config = dict[str, Any]


class _Graph:
    """An ONNX model under construction. Each method adds nodes, and returns the name of their output."""

    def __init__(self, weights: Any) -> None:
        self._weights = weights
        names = weights.keys()
        self._names = {name.removeprefix("bert.").removeprefix("roberta."): name for name in names}
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        self.model = helper.make_model(onnx.GraphProto(name="encoder"), opset_imports=versions, ir_version=8)

    def weight(self, name: str) -> Floats:
        values: Floats = self._weights.get_tensor(self._names[name]).astype(np.float32)
        return values

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"node{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def constant(self, values: NDArray[Any]) -> str:
        name = f"constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def word_vectors(self, name: str) -> str:
        """Looks the tokens up in the vocabulary's table, which is most of a multilingual model."""
        table = self._weights.get_slice(self._names[name])
        rows, width = table.get_shape()
        codes = np.empty((rows, width), np.int8)
        scales = np.empty((rows, 1), np.float32)
        for start in range(0, rows, _ROWS_AT_ONCE):
            end = min(start + _ROWS_AT_ONCE, rows)
            codes[start:end], scales[start:end, 0] = _quantised(table[start:end].astype(np.float32))

        token_codes = self.node("Gather", codes, "input_ids")
        unscaled = self.node("Cast", token_codes, to=TensorProto.FLOAT)
        token_scales = self.node("Gather", scales, "input_ids")
        return self.node("Mul", unscaled, token_scales)

    def product(self, states: str, weight: Floats) -> str:
        codes, scales = _quantised(weight)
        return self.node("DynamicQuantizeMatMul", states, codes.T, scales, domain=_RUNTIME)

    def dense(self, name: str, states: str) -> str:
        product = self.product(states, self.weight(f"{name}.weight"))
        return self.node("Add", product, self.weight(f"{name}.bias"))

    def normalised(self, name: str, states: str, epsilon: float) -> str:
        parts = [self.weight(part) for part in (f"{name}.weight", f"{name}.bias") if part in self._names]
        return self.node("LayerNormalization", states, *parts, epsilon=epsilon)


def _quantised(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Returns each row in 8 bits, and the scale that restores it."""
    scales = np.maximum(np.abs(weight).max(axis=1), 1e-12) / 127
    return np.rint(weight / scales[:, None]).astype(np.int8), scales


def _bert(graph: _Graph, config: Config) -> str:
    """Builds BERT, or XLM-RoBERTa, which differs only in where its positions start."""
    epsilon = config["layer_norm_eps"]
    first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    positions = graph.weight("embeddings.position_embeddings.weight")[first_position:]
    positions += graph.weight("embeddings.token_type_embeddings.weight")[0]
    words = graph.word_vectors("embeddings.word_embeddings.weight")
    states = graph.node("Add", words, graph.node("Gather", positions, "position_ids"))
    states = graph.normalised("embeddings.LayerNorm", states, epsilon)

    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        parts = [f"{layer}.attention.self.{part}" for part in ("query", "key", "value")]
        projected = [graph.dense(part, states) for part in parts]
        attended = graph.node(
            "MultiHeadAttention", *projected, domain=_RUNTIME, num_heads=config["num_attention_heads"]
        )
        states = graph.node("Add", states, graph.dense(f"{layer}.attention.output.dense", attended))
        states = graph.normalised(f"{layer}.attention.output.LayerNorm", states, epsilon)

        inner = graph.node("Gelu", graph.dense(f"{layer}.intermediate.dense", states), domain=_RUNTIME)
        states = graph.node("Add", states, graph.dense(f"{layer}.output.dense", inner))
        states = graph.normalised(f"{layer}.output.LayerNorm", states, epsilon)
    return states


def _modern_bert(graph: _Graph, config: Config) -> str:
    epsilon = config["norm_eps"]
    heads = config["num_attention_heads"]
    head_width = config["hidden_size"] // heads
    global_angles = _rotary_tables(graph, config["global_rope_theta"], head_width)
    local_angles = _rotary_tables(graph, config["local_rope_theta"], head_width)
    local_mask = _window_mask(graph, config["local_attention"] // 2)
    words = graph.word_vectors("embeddings.tok_embeddings.weight")
    states = graph.normalised("embeddings.norm", words, epsilon)

    for number in range(config["num_hidden_layers"]):
        layer = f"layers.{number}"
        is_global = number % config["global_attn_every_n_layers"] == 0
        angles = global_angles if is_global else local_angles
        # The empty names skip the two optional inputs that come before the attention bias.
        mask = [] if is_global else ["", "", local_mask]

        # The first layer has no norm before its attention.
        normal = graph.normalised(f"{layer}.attn_norm", states, epsilon) if number else states
        projections = np.split(graph.weight(f"{layer}.attn.Wqkv.weight"), 3)
        query, key, value = (graph.product(normal, weight) for weight in projections)
        query = graph.node("RotaryEmbedding", query, "position_ids", *angles, domain=_RUNTIME, num_heads=heads)
        key = graph.node("RotaryEmbedding", key, "position_ids", *angles, domain=_RUNTIME, num_heads=heads)
        attended = graph.node("MultiHeadAttention", query, key, value, *mask, domain=_RUNTIME, num_heads=heads)
        states = graph.node("Add", states, graph.product(attended, graph.weight(f"{layer}.attn.Wo.weight")))

        normal = graph.normalised(f"{layer}.mlp_norm", states, epsilon)
        projections = np.split(graph.weight(f"{layer}.mlp.Wi.weight"), 2)
        inner, gate = (graph.product(normal, weight) for weight in projections)
        activated = graph.node("QuickGelu", inner, domain=_RUNTIME, alpha=1.0)  # This is SiLU.
        inner = graph.node("Mul", activated, gate)
        states = graph.node("Add", states, graph.product(inner, graph.weight(f"{layer}.mlp.Wo.weight")))
    return graph.normalised("final_norm", states, epsilon)


def _rotary_tables(graph: _Graph, base: float, width: int) -> tuple[str, str]:
    """Returns the cosine and the sine of each position's angles."""
    frequencies = base ** -(np.arange(0, width, 2) / width)
    angles = np.outer(np.arange(_MOST_POSITIONS), frequencies)
    cosines = graph.constant(np.cos(angles).astype(np.float32))
    sines = graph.constant(np.sin(angles).astype(np.float32))
    return cosines, sines


def _window_mask(graph: _Graph, reach: int) -> str:
    """Returns the bias that keeps a token from attending to those more than `reach` places away."""
    across = graph.node("Unsqueeze", "position_ids", np.array([1, 2]))
    down = graph.node("Unsqueeze", "position_ids", np.array([1, 3]))
    distances = graph.node("Abs", graph.node("Sub", across, down))
    too_far = graph.node("Greater", distances, np.array(reach))
    return graph.node("Where", too_far, np.array(_MASKED, np.float32), np.array(0, np.float32))


_ARCHITECTURES = {("bert", "gelu"): _bert, ("xlm-roberta", "gelu"): _bert, ("modernbert", "silu"): _modern_bert}
"""The function that builds the graph, by the model's type and activation."""


def convert(weights: Path, target: Path) -> None:
    try:
        config = json.loads(weights.with_name("config.json").read_bytes())
        activation = config.get("hidden_act", config.get("hidden_activation"))
        build = _ARCHITECTURES.get((config["model_type"], activation))
        if not build:
            raise EmbedderError("The embedder has no ONNX file, and only BERT, XLM-R and ModernBERT are converted.")
        with safe_open(weights, "numpy") as opened:
            graph = _Graph(opened)
            output = build(graph, config)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise EmbedderError(f"The embedder has no ONNX file, and cannot be converted: {error!r}.") from error

    for name in ("input_ids", "position_ids"):
        graph.model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"]))
    shape: list[int | str] = [1, "tokens", config["hidden_size"]]
    graph.model.graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, shape))

    # The file is renamed into place, so that a half-written one is never loaded.
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        temporary = Path(folder, "model.onnx")
        onnx.save(graph.model, temporary)
        temporary.replace(target)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]))
    except EmbedderError as error:
        sys.exit(str(error))
