"""Reads from a request whose memory it means, and how it wants that memory used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, cast, get_args
from urllib.parse import unquote, unquote_to_bytes

from memlane_config import Settings
from memlane_config.values import Mode
from memlane_memory import InvalidInput, Scope
from memlane_memory.for_proxy.helpers import MAX_ID_LENGTH, MOST_SHARED, Pattern, check_id, zone_named
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError, Skip

# What a template or a missing variable leaves behind. Taken for an id, it would pool everyone's memory.
_PLACEHOLDER = Pattern(r".*(?:\{\{.*\}\}|\$\{.*\}).*|\{\w+\}|undefined|null|None|\[object Object\]")
_TOKENS = Pattern("[0-9]{1,7}")


@dataclass(frozen=True)
class Preferences:
    mode: Mode
    budget: int | None
    window: int | None
    conversation: str | None
    timezone: tzinfo | None
    policy: str | None
    shared: Sequence[str]
    is_denied: bool
    """Whether the request also names shared memories that its key may not read."""


def scope_of(call: Call, caller: Caller, body: Mapping[str, Any], settings: Settings, front_ends: FrontEnds) -> Scope:
    """Returns the tenant, user and space that the request means. Raises Skip if it names none that can be used."""
    named = _named_user(call, body, front_ends, is_bound=bool(caller.user))
    is_unfilled = is_placeholder(named)
    if caller.user and named and named != caller.user and not is_unfilled:
        raise ApiError(403, "wrong_user", "This key is bound to another user than the one that the request names.")

    space = space_of(call)
    if (is_unfilled and not caller.user) or _PLACEHOLDER.fullmatch(space):
        raise Skip("placeholder")

    user = caller.user or named or settings.default_user
    if not user:
        raise Skip("no-user")
    try:
        return Scope(tenant=caller.tenant, user=user, space=space)
    except InvalidInput:
        # The id came from the body, where the provider may well accept it.
        raise Skip("invalid-user") from None


def preferences_of(call: Call, caller: Caller, settings: Settings, front_ends: FrontEnds) -> Preferences:
    budget = _tokens(call, "X-Memory-Budget")
    window = _tokens(call, "X-Memory-Window")
    conversation = _named_conversation(call, front_ends)
    shared = shared_in(call)
    readable = [name for name in shared if caller.reads(name)]
    return Preferences(
        mode=mode_of(call, settings),
        budget=budget,
        window=window,
        conversation=conversation,
        timezone=timezone_of(call),
        policy=policy_of(call, caller),
        shared=readable,
        is_denied=len(readable) < len(shared),
    )


def mode_of(call: Call, settings: Settings) -> Mode:
    mode = call.single("x-memory-mode").lower() or settings.default_mode
    if mode not in get_args(Mode):
        raise _invalid("X-Memory-Mode", f"must be one of {', '.join(get_args(Mode))}")
    return cast(Mode, mode)


def is_placeholder(name: str) -> bool:
    return bool(name and _PLACEHOLDER.fullmatch(name[:300]))


def space_of(call: Call) -> str:
    value = call.single("x-memory-space")
    if value:
        return _identifier(value, "X-Memory-Space")
    return _identifier(call.path_space or "", "The space in the path")


def shared_in(call: Call) -> list[str]:
    """Returns the shared memories that the request names. A name that cannot be decoded is only an unknown one."""
    header = unquote(call.headers.get("x-memory-shared", "").encode("latin-1"))
    stripped = (name.strip() for name in header.split(","))
    names = list(dict.fromkeys(name for name in stripped if name))
    if len(names) > MOST_SHARED:
        raise _invalid("X-Memory-Shared", f"may name at most {MOST_SHARED} shared memories")
    return names


def timezone_of(call: Call) -> tzinfo | None:
    name = _identifier(call.single("x-memory-timezone"), "X-Memory-Timezone")
    if not name or _PLACEHOLDER.fullmatch(name):
        return None
    try:
        return zone_named(name)
    except ValueError as error:
        raise _invalid("X-Memory-Timezone", str(error)) from None


def names_a_user(call: Call, front_ends: FrontEnds) -> bool:
    return bool(_named_user(call, {}, front_ends, is_bound=False))


def policy_of(call: Call, caller: Caller) -> str | None:
    """Returns the request's policy, or else its key's. A name that cannot be decoded is only an unknown one."""
    encoded = call.single("x-memory-policy")[: 3 * MAX_ID_LENGTH]
    return unquote(encoded.encode("latin-1")) or caller.policy


def _named_conversation(call: Call, front_ends: FrontEnds) -> str | None:
    for header in ("x-memory-conversation", *front_ends.conversation_headers):
        value = call.single(header)
        if not value:
            continue
        name = _identifier(value, header.title())
        if name and not _PLACEHOLDER.fullmatch(name):
            return name
    return None


def _named_user(call: Call, body: Mapping[str, Any], front_ends: FrontEnds, *, is_bound: bool) -> str:
    """Returns the user from the first source that names one, or "". `is_bound` says that the key has its own user."""
    value = call.single("x-memory-user")
    if value:
        return _identifier(value, "X-Memory-User")

    if call.path_user:
        return _identifier(call.path_user, "The user in the path")

    signed = front_ends.signed_user(call)
    if signed:
        return signed

    for header in front_ends.user_headers:
        value = call.single(header)
        if value:
            return _identifier(value, header.title())

    named = _user_in_body(call, body)
    user = front_ends.user_in(named)
    # An id that a client made up from its device says nothing against the user that a key is bound to.
    if is_bound and user != named:
        return ""
    return user


def _user_in_body(call: Call, body: Mapping[str, Any]) -> str:
    candidates = [body.get("safety_identifier"), body.get("user")]
    metadata = body.get("metadata")
    if call.speaks_anthropic and isinstance(metadata, dict):
        candidates.append(metadata.get("user_id"))
    return next((value for value in candidates if isinstance(value, str) and value.strip()), "")


def _identifier(value: str, source: str) -> str:
    """Decodes and checks a percent-encoded id. An error names `source` as the place where it stood."""
    try:
        decoded = unquote_to_bytes(value.encode("latin-1")).decode()
        check_id("value", decoded, may_be_empty=True)
    except UnicodeDecodeError:
        raise _invalid(source, "must be UTF-8, best percent-encoded") from None
    except InvalidInput as error:
        raise _invalid(source, str(error).removeprefix("The value ").rstrip(".")) from None
    return decoded


def _tokens(call: Call, header: str) -> int | None:
    value = call.single(header.lower())
    if not value:
        return None
    if not _TOKENS.fullmatch(value):
        raise _invalid(header, "must be a whole number of tokens, from 0 to 9999999")
    return int(value)


def _invalid(source: str, reason: str) -> ApiError:
    return ApiError(400, "invalid_header", f"{source} {reason}.")
