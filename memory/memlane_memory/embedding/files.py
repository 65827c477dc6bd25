"""Finds a sentence model's files in a folder or in the hub's cache, and downloads them if need be."""

import logging
import subprocess
import sys
from pathlib import Path

from memlane_memory.errors import EmbedderError, EmbedderUnavailable
from memlane_memory.model import digest

log = logging.getLogger("memlane")

# The 8-bit files come first: they are faster on a CPU and a quarter of the size.
_USUAL_FILES = (
    "onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", "model.onnx",
    "model.safetensors",
)  # fmt: skip


def locate(model: str, file: str | None) -> tuple[Path, Path]:
    """The ONNX file, and the model's folder."""
    names = (file,) if file else _USUAL_FILES
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or model.startswith("."):
            raise EmbedderError(f"The embedder's folder {model} does not exist.")
        folder = _from_hub(model, names)
    if weights := _weights_in(folder, names):
        return (_converted(weights) if weights.suffix == ".safetensors" else weights), folder
    raise EmbedderError(f"The embedder {model} needs tokenizer.json and one of {', '.join(names)}.")


def _weights_in(folder: Path, names: tuple[str, ...]) -> Path | None:
    found = (folder / name for name in names if (folder / name).is_file() and (folder / "tokenizer.json").is_file())
    return next(found, None)


def _converted(weights: Path) -> Path:
    import huggingface_hub as hub

    stat = weights.stat()
    name = digest(str(weights.resolve()), str(stat.st_size), str(stat.st_mtime_ns))
    target = hub.cached_assets_path("memlane") / f"{name}.onnx"
    if not target.is_file():
        log.info("Converting the embedder to 8-bit ONNX. This is done once.")
        # In a process of its own, since it takes gigabytes and would hold the interpreter's lock for seconds.
        command = [sys.executable, "-m", "memlane_memory.embedding.bert", str(weights), str(target)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise EmbedderError(
                reason or f"Converting the embedder ended with {done.returncode}. It needs 3 GB of RAM."
            )
    return target


def _from_hub(model: str, names: tuple[str, ...]) -> Path:
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(model, "tokenizer.json")
        if isinstance(cached, str) and _weights_in(Path(cached).parent, names):
            return Path(cached).parent
        log.info("Downloading the embedder %s from %s.", model, hub.constants.ENDPOINT)
        offered = {entry.rfilename for entry in hub.model_info(model, timeout=20).siblings or ()}
        weights = next((name for name in names if name in offered), names[0])
        for name in (weights, f"{weights}_data", "config.json", "1_Pooling/config.json"):
            if name in offered:
                hub.hf_hub_download(model, name)
        # Last, so that a download cut short is not taken for a whole one.
        return Path(hub.hf_hub_download(model, "tokenizer.json")).parent
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise EmbedderUnavailable(f"The embedder {model} cannot be downloaded: {reason}") from error
