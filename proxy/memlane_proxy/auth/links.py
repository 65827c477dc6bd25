"""Short-lived signed tokens: a user's link to their own page, and the command's pass to a running server."""

import time
from typing import Any

import jwt

from memlane_memory.for_proxy.helpers import Pattern

PREFIX = "mlk_link."
# What a user may do on their own page. A route that is not here is closed to links.
_ALLOWED = {
    "GET": Pattern(
        r"/(caller|users|profile|search|messages(/[^/]+)?|conversations|speakers|topics|triples|settings|export"
        r"|forgotten|projects|timeline|erasure|agenda|lists(/.+)?|items(/[^/]+(/history|/sources)?)?|receipts/[^/]+)"
    ),
    "POST": Pattern(r"/(items|recall|flush|receipts/[^/]+/rating|forgotten/[^/]+/undo)"),
    "PATCH": Pattern(r"/(items/[^/]+|lists/.+|settings)"),
    "DELETE": Pattern(r"(?s)(/(items/[^/]+|messages/[^/]+|forgotten/[^/]+|conversations/.+|projects))?"),
}


def allow(method: str, path: str) -> bool:
    """Returns whether a user's link may call this route."""
    route = path.removeprefix("/v1/memory")
    if route == path or method not in _ALLOWED:
        return False
    return _ALLOWED[method].fullmatch(route) is not None


def sign(secret: str, seconds: float, *, tenant: str, user: str | None, key_id: str | None) -> str:
    """Returns a token. One without a user is an admin's, which only someone who can read the database can make."""
    claims = {"tenant": tenant, "user": user, "key": key_id, "exp": time.time() + seconds}
    return PREFIX + jwt.encode(claims, secret)


def claims_of(secret: str, token: str) -> dict[str, Any] | None:
    """Returns the token's claims, or None if it is invalid or has expired."""
    try:
        return jwt.decode(token.removeprefix(PREFIX), secret, ["HS256"], {"require": ["exp"]})
    except (jwt.PyJWTError, UnicodeError):
        return None
