"""Checks a body against a model."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from memlane_proxy.http.errors import invalid_value

Model = TypeVar("Model", bound=BaseModel)


def validated(value: dict[str, Any], model: type[Model]) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid_value(error, outcome="Nothing was changed.") from None
