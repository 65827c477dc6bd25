"""The kinds of value that settings take."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be an http or https URL, such as https://api.openai.com/v1")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("it must be a base URL, without credentials or a query")
    return url.rstrip("/")


def _header_safe(key: SecretStr) -> SecretStr:
    value = key.get_secret_value().strip()
    if not value or not value.isascii() or not value.isprintable():
        raise ValueError("it must be printable ASCII on one line")
    return SecretStr(value)


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key.get_secret_value()) < 32:
        raise ValueError("it needs 32 characters or more; `openssl rand -hex 32` makes one")
    return key


def _split_list(value: object) -> object:
    """Splits a string at commas and spaces. Any other value is returned as it is."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


BaseUrl = Annotated[str, AfterValidator(_base_url)]
Key = Annotated[SecretStr, AfterValidator(_header_safe)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Component = Literal["persona", "working", "episodic"]
Components = Annotated[frozenset[Component], Field(min_length=1), NoDecode, BeforeValidator(_split_list)]
_Origin = Annotated[str, Field(pattern=r"^\w[\w-]*://[^/*]+$")]
Origins = Annotated[list[_Origin], NoDecode, BeforeValidator(_split_list)]
Mode = Literal["on", "read", "write", "off", "shadow"]
Days = Annotated[float, Field(gt=0, le=36_500)]
Retention = dict[Literal["all", "message", "attribute", "preference", "event", "rule", "skill", "relationship"], Days]
MasterKey = Annotated[Key, AfterValidator(_long_enough)]
