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
from dotenv.parser import Binding, parse_stream
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from memlane_config.settings import Settings

log = logging.getLogger("memlane")

_PREFIX = "MEMLANE_"
_FILE_SETTING = "MEMLANE_CONFIG"


class SettingsError(Exception):
    """A setting is wrong. The message names it, and never quotes a value, which might be a key."""


def load_settings() -> Settings:
    """Returns the settings.

    The environment wins over ./.env, and that over the TOML file: MEMLANE_CONFIG, or else ./memlane.toml.
    """
    variables = _variables()
    named_file = variables.pop(_FILE_SETTING, None)
    path = Path(named_file or "memlane.toml").expanduser()
    from_file = _toml(path) if named_file or path.is_file() else {}
    for name in variables:
        _check_variable(name)

    environment = EnvSettingsSource(Settings)
    environment.env_vars = {name.lower(): value for name, value in variables.items() if value}
    try:
        return Settings(**from_file | environment())
    except pydantic_settings.SettingsError as error:
        field = re.search(r'field "(\w+)"', str(error))
        name = field[1].upper() if field else ""
        raise SettingsError(f"{_PREFIX}{name} is not valid JSON.") from None
    except ValidationError as error:
        raise SettingsError(_explain(error, variables, from_file, path)) from None


def _variables() -> dict[str, str]:
    """Returns the MEMLANE_ variables that have a value in ./.env or the environment, with upper-case names."""
    dotenv_path = Path(".env")
    dotenv = _dotenv(dotenv_path) if dotenv_path.is_file() else {}

    variables = {}
    for written_name, value in (*dotenv.items(), *os.environ.items()):
        name = written_name.upper()
        if name.startswith(_PREFIX) and value:
            # An embedder's prefix, such as "query: ", needs its trailing space.
            variables[name] = value if name.endswith("_PREFIX") else value.strip()
    return variables


def _explain(error: ValidationError, variables: dict[str, str], from_file: dict[str, Any], path: Path) -> str:
    """Returns a sentence about the first fault, which names the setting as it was given."""
    fault = error.errors()[0]
    name, *inner = map(str, fault["loc"] or ["settings"])
    variable = _PREFIX + name.upper()
    is_from_file = name in from_file and variable not in variables
    where = f"{name} in {path}" if is_from_file else variable
    if fault["type"] == "extra_forbidden" and not inner:
        return f"{where} is not a setting{_suggestion(name, str)}."

    reason = fault["msg"].removeprefix("Value error, ")
    place = f" at {'.'.join(inner)}" if inner else ""
    return f"{where} is wrong{place}: {reason[0].lower()}{reason[1:]}."


def _dotenv(path: Path) -> dict[str, str | None]:
    text = _text_of(path)
    for binding in parse_stream(io.StringIO(text)):
        _check_binding(binding, path)
    return dotenv_values(stream=io.StringIO(text))


def _check_binding(binding: Binding, path: Path) -> None:
    """Raises if a statement in .env names one of Memlane's variables, but dotenv would skip or misread it.

    A setting that was skipped would take its default, and chats meant for a local model would go to OpenAI.
    """
    written = binding.original.string
    # An unclosed quotation mark takes the following lines with it, so all of a faulty statement is searched.
    searched = written if binding.error else (binding.key or "")
    match = re.search(rf"(?im)^[^#=\n]*?\b({_PREFIX}\w*)", searched)
    if not match:
        return
    name = match[1]
    if not binding.error and name == binding.key:
        return

    offset = match.start(1) if binding.error else written.index(name)
    line_number = binding.original.line + written[:offset].count("\n")
    raise SettingsError(f"Line {line_number} of {path} cannot be read; write it as {name.upper()}=value.")


def _check_variable(variable: str) -> None:
    """Raises if the variable looks like a misspelt setting, and warns of any other that is unknown."""
    name = variable.removeprefix(_PREFIX).lower()
    if name in Settings.model_fields:
        return

    suggestion = _suggestion(name, lambda known: _PREFIX + known.upper())
    if suggestion:
        raise SettingsError(f"{variable} is not a setting{suggestion}.")
    # Kubernetes sets MEMLANE_PORT and the like for a service of that name, so an unknown name cannot be an error.
    log.warning("%s is not a setting, and is ignored.", variable)


def _suggestion(name: str, spell: Callable[[str], str]) -> str:
    """Returns a clause that names the nearest setting, or an empty string if none is near."""
    nearest = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1, cutoff=0.75)
    return f"; the nearest is {spell(nearest[0])}" if nearest else ""


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text_of(path))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None


def _text_of(path: Path) -> str:
    """Reads a text file, also as Windows editors save it: with a byte order mark, in UTF-16, or with CRLF."""
    try:
        encoding = json.detect_encoding(path.read_bytes())
        return path.read_text(encoding)
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is neither UTF-8 nor UTF-16; save it as UTF-8.") from None
