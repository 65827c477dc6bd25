"""Short-lived signed tokens: a user's link to their own page, and the command's pass to a running server."""

import time
from typing import Any

import jwt

from memlane_memory.for_proxy.helpers import Pattern

PREFIX = "mlk_link."
# What a user may do on their own page. A route that is not here is closed to links.
_ALLOWED = {
    "GET": Pattern(
        r"/(caller|users|profile|search|messages|conversations|speakers|topics|triples|settings|export|forgotten"
        r"|timeline|erasure|items(/[^/]+(/history|/sources)?)?|receipts/[^/]+)"
    ),
    "POST": Pattern(r"/(items|recall|flush|receipts/[^/]+/rating|forgotten/[^/]+/undo)"),
    "PATCH": Pattern(r"/(items/[^/]+|settings)"),
    "DELETE": Pattern(r"(?s)(/(items/[^/]+|messages/[^/]+|forgotten/[^/]+|conversations/.+))?"),
}


def allow(method: str, path: str) -> bool:
    route = path.removeprefix("/v1/memory")
    return route != path and method in _ALLOWED and _ALLOWED[method].fullmatch(route) is not None


def sign(secret: str, seconds: float, *, tenant: str, user: str | None, key_id: str | None) -> str:
    """Without a user it is an admin's. Only someone who can read the database can make that kind."""
    return PREFIX + jwt.encode({"tenant": tenant, "user": user, "key": key_id, "exp": time.time() + seconds}, secret)


def claims_of(secret: str, token: str) -> dict[str, Any] | None:
    try:
        return jwt.decode(token.removeprefix(PREFIX), secret, ["HS256"], {"require": ["exp"]})
    except (jwt.PyJWTError, UnicodeError):
        return None
