"""Finds a sentence model's files in a folder or in the hub's cache, and downloads them if need be."""

import hashlib
import logging
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from memlane_memory.errors import EmbedderError, EmbedderUnavailable
from memlane_memory.values.chats import digest

log = logging.getLogger("memlane")


@dataclass(frozen=True)
class Preset:
    """A model on the hub, pinned to the very file that recall was fitted and measured on."""

    repository: str
    revision: str
    file: str


PRESETS = {
    "multilingual": Preset(
        "ibm-granite/granite-embedding-107m-multilingual",
        "d6cffd338414d6a1c1f5decfad5fec62eebc90d5",
        "model.safetensors",
    ),
    "english": Preset(
        "Xenova/all-MiniLM-L6-v2",
        "751bff37182d3f1213fa05d7196b954e230abad9",
        "onnx/model_quantized.onnx",
    ),
}

# The 8-bit files come first: they are faster on a CPU and a quarter of the size.
_USUAL_FILES = (
    "onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", "model.onnx",
    "model.safetensors",
)  # fmt: skip


def locate(model: str, file: str | None) -> tuple[Path, Path]:
    """Returns the ONNX file and the model's folder. `model` is a preset, a folder or a repository on the hub."""
    revision = None
    for name, preset in PRESETS.items():
        if model in (name, preset.repository):
            model = preset.repository
            revision = preset.revision
            file = file or preset.file
    names = (file,) if file else _USUAL_FILES

    folder = Path(model).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or model.startswith("."):
            raise EmbedderError(f"The embedder's folder {model} does not exist.")
        folder = _from_hub(model, revision, names)

    weights = _weights_in(folder, names)
    if not weights:
        raise EmbedderError(f"The embedder {model} needs tokenizer.json and one of {', '.join(names)}.")
    if weights.suffix == ".safetensors":
        weights = _converted(weights)
    return weights, folder


def _weights_in(folder: Path, names: tuple[str, ...]) -> Path | None:
    """Returns the first of the named files that exists, provided that the folder has a tokenizer too."""
    for name in names:
        weights = folder / name
        if weights.is_file() and (folder / "tokenizer.json").is_file():
            return weights
    return None


def _converted(weights: Path) -> Path:
    """Returns the cached ONNX file for these safetensors, and converts them first if there is none."""
    import huggingface_hub as hub

    # The name goes by the content, since saving an image or copying a folder changes a file's time.
    name = digest(_content_hash(weights), _content_hash(weights.with_name("config.json")))
    target = hub.cached_assets_path("memlane") / f"{name}.onnx"
    if not target.is_file():
        log.info("Converting the embedder to 8-bit ONNX. This is done once.")
        # Another process does it, since it would hold the interpreter's lock for seconds.
        command = [sys.executable, "-m", "memlane_memory.embedding.conversion", str(weights), str(target)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            last_line = process.stderr.strip().rpartition("\n")[2]
            raise EmbedderError(last_line or f"Converting the embedder ended with {process.returncode}. Is RAM short?")
    return target


def _content_hash(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _from_hub(model: str, revision: str | None, names: tuple[str, ...]) -> Path:
    """Returns the model's folder in the hub's cache, and downloads the model if it is not there."""
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(model, "tokenizer.json", revision=revision)
        if isinstance(cached, str) and _weights_in(Path(cached).parent, names):
            return Path(cached).parent

        log.info("Downloading the embedder %s from %s.", model, hub.constants.ENDPOINT)
        info = hub.model_info(model, revision=revision, timeout=20)
        offered = {entry.rfilename for entry in info.siblings or ()}
        weights = next((name for name in names if name in offered), names[0])
        for name in (weights, f"{weights}_data", "config.json", "1_Pooling/config.json"):
            if name in offered:
                hub.hf_hub_download(model, name, revision=revision)
        # The tokenizer comes last, so that a download cut short is not taken for a whole one.
        return Path(hub.hf_hub_download(model, "tokenizer.json", revision=revision)).parent
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise EmbedderUnavailable(f"The embedder {model} cannot be downloaded: {reason}") from error
