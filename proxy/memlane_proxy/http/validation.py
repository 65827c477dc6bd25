"""Checks a body against a model."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from memlane_proxy.http.errors import ApiError, place_and_reason

Model = TypeVar("Model", bound=BaseModel)


def validated(value: dict[str, Any], model: type[Model]) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        place, reason = place_and_reason(error)
        raise ApiError(400, "invalid_value", f"{place}: {reason}. Nothing was changed.", place) from None
