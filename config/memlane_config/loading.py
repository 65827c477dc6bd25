"""Reads the settings from their three sources, and turns any fault into one sentence."""

import difflib
import io
import json
import logging
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic_settings
from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from memlane_config.settings import Settings

log = logging.getLogger("memlane")
_PREFIX = "MEMLANE_"
_FILE_SETTING = "MEMLANE_CONFIG"


class SettingsError(Exception):
    """A setting is wrong. The message names it, and never quotes a value, which might be a key."""


def load_settings() -> Settings:
    """The environment wins over ./.env, and that over the TOML file: MEMLANE_CONFIG, or ./memlane.toml."""
    dotenv = _dotenv(Path(".env")) if Path(".env").is_file() else {}
    sources = (*dotenv.items(), *os.environ.items())
    given = {name.upper(): value for name, value in sources if name.upper().startswith(_PREFIX) and value}
    variables = {name: value if name.endswith("_PREFIX") else value.strip() for name, value in given.items()}
    named = variables.pop(_FILE_SETTING, None)
    path = Path(named or "memlane.toml").expanduser()
    from_file = _toml(path) if named or path.is_file() else {}
    for name in variables:
        _check_variable(name)
    environment = EnvSettingsSource(Settings)
    environment.env_vars = {name.lower(): value for name, value in variables.items() if value}
    try:
        return Settings(**from_file | environment())
    except pydantic_settings.SettingsError as error:
        field = re.search(r'field "(\w+)"', str(error))
        raise SettingsError(f"{_PREFIX}{field[1].upper() if field else ''} is not valid JSON.") from None
    except ValidationError as error:
        first = error.errors()[0]
        name, *inner = map(str, first["loc"] or ["settings"])
        variable = _PREFIX + name.upper()
        where = f"{name} in {path}" if name in from_file and variable not in variables else variable
        if first["type"] == "extra_forbidden" and not inner:
            raise SettingsError(f"{where} is not a setting{_suggestion(name, str)}.") from None
        reason = first["msg"].removeprefix("Value error, ")
        place = f" at {'.'.join(inner)}" if inner else ""
        raise SettingsError(f"{where} is wrong{place}: {reason[0].lower()}{reason[1:]}.") from None


def _dotenv(path: Path) -> dict[str, str | None]:
    """A setting that was skipped would take its default, and chats meant for a local model would go to OpenAI."""
    text = _text_of(path)
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        # An unclosed quotation mark takes the following lines with it.
        ours = re.search(rf"(?im)^[^#=\n]*?\b({_PREFIX}\w*)", written if binding.error else binding.key or "")
        if ours and (binding.error or ours[1] != binding.key):
            number = binding.original.line + written[
                : ours.start(1) if binding.error else written.index(ours[1])
            ].count("\n")
            raise SettingsError(f"Line {number} of {path} cannot be read; write it as {ours[1].upper()}=value.")
    return dotenv_values(stream=io.StringIO(text))


def _check_variable(variable: str) -> None:
    name = variable.removeprefix(_PREFIX).lower()
    if name in Settings.model_fields:
        return
    if suggestion := _suggestion(name, lambda known: _PREFIX + known.upper()):
        raise SettingsError(f"{variable} is not a setting{suggestion}.")
    # Kubernetes sets MEMLANE_PORT and the like for a service of that name, so a stranger cannot be an error.
    log.warning("%s is not a setting, and is ignored.", variable)


def _suggestion(name: str, spelled: Callable[[str], str]) -> str:
    close = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1, cutoff=0.75)
    return f"; the nearest is {spelled(close[0])}" if close else ""


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text_of(path))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None


def _text_of(path: Path) -> str:
    """Also as Windows editors save it: with a byte order mark, in UTF-16, or with other line ends."""
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is neither UTF-8 nor UTF-16; save it as UTF-8.") from None
