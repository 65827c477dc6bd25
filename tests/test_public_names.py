"""What a program that was written against the release may rely on. Never take anything out of released_names.json."""

import dataclasses
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

RELEASED = json.loads(Path(__file__).with_name("released_names.json").read_text())


def parameters_of(function):
    """Each as its name, its kind, and its default if it has one."""
    return [
        [each.name, each.kind.name, *([] if each.default is each.empty else [written(each.default)])]
        for each in inspect.signature(function).parameters.values()
    ]


def written(value):
    return repr(sorted(value) if isinstance(value, frozenset) else value)


def described(thing):
    if not inspect.isclass(thing):
        return {"bases": [], "fields": [], "methods": {"": ["function", parameters_of(thing)]}}
    model = issubclass(thing, BaseModel)
    fields = thing.model_fields if model else getattr(thing, "__dataclass_fields__", {})
    methods = {}
    for name, member in vars(thing).items():
        if inspect.isfunction(member) and (not name.startswith("_") or name.endswith("__")):
            kind = "async" * inspect.iscoroutinefunction(member) + "async for" * inspect.isasyncgenfunction(member)
            methods[name] = [kind, parameters_of(member)]
    properties = [name for name, member in vars(thing).items() if inspect.isdatadescriptor(member) or name == "key"]
    frozen = dataclasses.is_dataclass(thing) and thing.__dataclass_params__.frozen
    return {
        "bases": [base.__name__ for base in thing.__mro__[1:]] + ["frozen"] * frozen,
        "fields": [*fields, *(name for name in properties if not name.startswith("_"))],
        "methods": methods,
    }


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_released_name_keeps_its_bases_fields_and_signatures(name):
    module, _, attribute = name.rpartition(".")
    assert attribute in importlib.import_module(module).__all__
    then, now = RELEASED["python"][name], described(getattr(importlib.import_module(module), attribute))
    assert set(then["bases"]) <= set(now["bases"]) and set(then["fields"]) <= set(now["fields"])
    for method, (kind, parameters) in then["methods"].items():
        assert now["methods"][method][0] == kind
        current = now["methods"][method][1]
        positional = [each for each in parameters if each[1] != "KEYWORD_ONLY"]
        assert current[: len(positional)] == positional and all(each in current for each in parameters)
        assert all(len(each) == 3 for each in current if each not in parameters), "a new parameter needs a default"


def test_every_released_route_is_served(start):
    paths = start(None).http.get("/openapi.json").json()["paths"]
    assert set(RELEASED["routes"]) <= {f"{method.upper()} {path}" for path in paths for method in paths[path]}


def test_the_client_imports_nothing_of_the_server():
    listing = "import sys, memlane_proxy.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert {name.split(".")[1] for name in loaded if name.startswith("memlane_proxy.")} == {"client", "schemas"}
    assert not loaded & {"fastapi", "sqlalchemy", "numpy", "onnxruntime", "aiohttp"}
