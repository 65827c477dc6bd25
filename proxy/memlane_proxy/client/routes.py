"""Each route of the memory API, as a function that makes its request. The clients' methods are made of these."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, Literal, NotRequired, TypedDict, Unpack

from memlane_memory import (
    AgendaEntry,
    AuditEntry,
    Category,
    Change,
    ConversationView,
    Costs,
    Due,
    ErasurePreview,
    Forgotten,
    Hit,
    Imported,
    ImportProgress,
    ItemStatus,
    ItemType,
    ItemView,
    Key,
    KeyRole,
    ListView,
    MessageView,
    Policy,
    PolicyTrial,
    ProjectView,
    QueueView,
    ReceiptSummary,
    ReceiptView,
    Repeats,
    Rereading,
    SharedView,
    SpeakerView,
    Status,
    Synced,
    TenantView,
    TopicView,
    Totals,
    Triple,
    UserSettings,
    UserView,
)
from memlane_proxy.client.calls import Call, bearer, memory_headers, segment, without_none
from memlane_proxy.schemas import Block, Identity, IssuedKey, NamedPolicy, ServerStatistics

Counts = dict[str, int]

_PAGE = 200
"""The rows to ask for in one request."""


class _Where(TypedDict, total=False):
    type: ItemType | Literal["message"]
    since: datetime
    until: datetime
    conversation: str
    speaker: str
    project: str
    metadata: Mapping[str, Any]


class _OfItems(_Where, total=False):
    text: str
    pinned: bool
    private: bool


class _Entry(TypedDict, total=False):
    date: date | None
    until: date | None
    repeats: Repeats | None
    list: str | None
    amount: float | None
    unit: str | None


class _Keyed(_Entry, total=False):
    importance: float
    expires_at: datetime | None
    subject: str
    predicate: str
    object: str
    type: ItemType
    pinned: bool
    locked: bool
    happened_at: datetime | None
    metadata: Mapping[str, Any]


class _Record(_Keyed):
    key: str
    text: str
    user: NotRequired[str]


class _Settings(TypedDict, total=False):
    paused: bool
    timezone: str | None
    retention_days: Mapping[str, float]
    undistilled: Sequence[Category]


# A memory


def recall(
    messages: str | Sequence[Mapping[str, Any]],
    *,
    budget: int | None = None,
    shared: Sequence[str] = (),
    policy: str | None = None,
    conversation: str | None = None,
    timezone: str | None = None,
) -> Call[Block]:
    """The block that a chat with this text, or these messages, would get. Nothing is learnt."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if isinstance(shared, str):
        shared = [shared]

    headers = memory_headers(
        Shared=",".join(shared), Budget=budget, Policy=policy, Conversation=conversation, Timezone=timezone
    )
    return Call(Block, "POST", "/recall", body={"messages": messages}, headers=headers)


def profile() -> Call[list[ItemView]]:
    return Call(list[ItemView], "GET", "/profile", under="items")


def search(
    text: str,
    *,
    limit: int = 20,
    type: ItemType | Literal["message"] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    conversation: str | None = None,
    speaker: str | None = None,
    project: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Call[list[Hit]]:
    params = {
        "q": text,
        "limit": limit,
        "type": type,
        "since": since,
        "until": until,
        "conversation": conversation,
        "speaker": speaker,
        "project": project,
        "metadata": metadata,
    }
    return Call(list[Hit], "GET", "/search", params, under="data")


def items(*, status: ItemStatus | Literal["any"] = "current", **where: Unpack[_OfItems]) -> Call[ItemView]:
    return Call(ItemView, "GET", "/items", {"status": status, "limit": _PAGE, **where})


def item_counts(**where: Unpack[_OfItems]) -> Call[Counts]:
    """Of the current items: by type, but the pinned and locked apart, as `pinned`."""
    return Call(Counts, "GET", "/items/counts", dict(where))


def timeline() -> Call[Change]:
    return Call(Change, "GET", "/timeline", {"limit": _PAGE})


def lists() -> Call[list[Totals]]:
    return Call(list[Totals], "GET", "/lists", under="data")


def list_entries(
    name: str, *, since: date | None = None, until: date | None = None, limit: int | None = None
) -> Call[ListView]:
    """A list's totals and entries from one day to another, both included. `limit` keeps the latest entries."""
    return Call(ListView, "GET", f"/lists/{segment(name)}", {"since": since, "until": until, "limit": limit})


def rename_list(name: str, new_name: str) -> Call[Totals]:
    """If another list has the new name, the two become one."""
    return Call(Totals, "PATCH", f"/lists/{segment(name)}", body={"name": new_name})


def agenda(*, since: date | None = None, until: date | None = None) -> Call[list[AgendaEntry]]:
    """What happens from one day to another, both included. By default, the 30 days from today."""
    return Call(list[AgendaEntry], "GET", "/agenda", {"since": since, "until": until}, under="data")


def reread(*, dry_run: bool = False, model: str | None = None, provider_key: str | None = None) -> Call[Rereading]:
    """Has older memories read again for lists, amounts and days. A dry run only estimates the cost."""
    return Call(Rereading, "POST", "/reread", {"dry_run": dry_run, "model": model}, headers=bearer(provider_key))


def item(item_id: int) -> Call[ItemView]:
    return Call(ItemView, "GET", f"/items/{item_id}")


def history(item_id: int) -> Call[list[ItemView]]:
    return Call(list[ItemView], "GET", f"/items/{item_id}/history", under="data")


def sources(item_id: int) -> Call[list[MessageView]]:
    return Call(list[MessageView], "GET", f"/items/{item_id}/sources", under="data")


def remember(
    text: str,
    *,
    type: ItemType | None = None,
    happened_at: datetime | None = None,
    pinned: bool = False,
    importance: float | None = None,
    expires_at: datetime | None = None,
    subject: str | None = None,
    predicate: str | None = None,
    object: str | None = None,
    **entry: Unpack[_Entry],
) -> Call[ItemView]:
    """A new item is an `attribute`, unless a type is given. A text that is already stored takes that type."""
    body = {"text": text, "pinned": pinned, "happened_at": happened_at, "expires_at": expires_at}
    details = without_none(type=type, importance=importance, subject=subject, predicate=predicate, object=object)
    return Call(ItemView, "POST", "/items", body={**body, **details, **entry})


def edit(
    item_id: int,
    *,
    text: str | None = None,
    pinned: bool | None = None,
    type: ItemType | None = None,
    importance: float | None = None,
    expires_at: datetime | Literal["never"] | None = None,
    private: bool | None = None,
    done: bool | None = None,
    **entry: Unpack[_Entry],
) -> Call[ItemView]:
    """`done` ticks off a task. None clears a field of a list or the agenda."""
    body = without_none(
        text=text, pinned=pinned, type=type, importance=importance, expires_at=expires_at, private=private, done=done
    )
    body.update(entry)
    if expires_at == "never":
        body["expires_at"] = None
    return Call(ItemView, "PATCH", f"/items/{item_id}", body=body)


def put(key: str, text: str, **details: Unpack[_Keyed]) -> Call[ItemView]:
    """Creates or replaces the item with this key. It is locked unless you say otherwise, or the key is bound."""
    return Call(ItemView, "PUT", f"/items/by-key/{segment(key)}", body={"text": text, **details})


def put_all(items: Sequence[_Record]) -> Call[Synced]:
    """Up to 1,000, all or nothing. Each has a `key` and a `text`, and may name its own `user`."""
    return Call(Synced, "POST", "/items/batch", body={"items": items})


def item_by_key(key: str) -> Call[ItemView]:
    return Call(ItemView, "GET", f"/items/by-key/{segment(key)}")


def message(message_id: int) -> Call[MessageView]:
    return Call(MessageView, "GET", f"/messages/{message_id}")


def messages(**where: Unpack[_Where]) -> Call[MessageView]:
    return Call(MessageView, "GET", "/messages", {"limit": _PAGE, **where})


def conversations(
    *, topic: int | None = None, notes: bool = True, by_time: bool = False, **where: Unpack[_Where]
) -> Call[ConversationView]:
    params = {"limit": _PAGE, "topic": topic, "notes": notes, "by_time": by_time, **where}
    return Call(ConversationView, "GET", "/conversations", params)


def speakers() -> Call[list[SpeakerView]]:
    return Call(list[SpeakerView], "GET", "/speakers", under="data")


def projects() -> Call[list[ProjectView]]:
    return Call(list[ProjectView], "GET", "/projects", under="data")


def topics() -> Call[list[TopicView]]:
    return Call(list[TopicView], "GET", "/topics", under="data")


def triples(*, subject: str = "", object: str = "") -> Call[list[Triple]]:
    return Call(list[Triple], "GET", "/triples", {"subject": subject, "object": object}, under="data")


def settings() -> Call[UserSettings]:
    return Call(UserSettings, "GET", "/settings")


def change_settings(**changes: Unpack[_Settings]) -> Call[UserSettings]:
    return Call(UserSettings, "PATCH", "/settings", body=changes)


def forgotten() -> Call[list[Forgotten]]:
    return Call(list[Forgotten], "GET", "/forgotten", under="data")


def undo_forgetting(forgotten_id: int) -> Call[Counts]:
    return Call(Counts, "POST", f"/forgotten/{forgotten_id}/undo", under="restored")


def preview_erasure(
    *, item_id: int | None = None, message_id: int | None = None, conversation: str | None = None
) -> Call[ErasurePreview]:
    """All that erasing one of these would take."""
    params = {"item": item_id, "message": message_id, "conversation": conversation}
    return Call(ErasurePreview, "GET", "/erasure", params)


def _erasing(path: str) -> Call[Counts]:
    return Call(Counts, "DELETE", path, under="erased")


def forget(item_id: int) -> Call[Counts]:
    return _erasing(f"/items/{item_id}")


def forget_by_key(key: str) -> Call[Counts]:
    return _erasing(f"/items/by-key/{segment(key)}")


def erase_message(message_id: int) -> Call[Counts]:
    return _erasing(f"/messages/{message_id}")


def erase_conversation(conversation: str) -> Call[Counts]:
    return _erasing(f"/conversations/{segment(conversation)}")


def erase_speaker(name: str) -> Call[Counts]:
    return _erasing(f"/speakers/{segment(name)}")


def erase_project(name: str) -> Call[Counts]:
    return Call(Counts, "DELETE", "/projects", {"name": name}, under="erased")


def erase_forgotten(forgotten_id: int) -> Call[Counts]:
    return _erasing(f"/forgotten/{forgotten_id}")


def erase() -> Call[Counts]:
    """The shared memory or the space, if the client has one, or else the whole user."""
    return _erasing("")


def tend(*, dry_run: bool = False, model: str | None = None, provider_key: str | None = None) -> Call[Due]:
    return Call(Due, "POST", "/tend", {"dry_run": dry_run, "model": model}, headers=bearer(provider_key))


def receipts(*, since: datetime | None = None, until: datetime | None = None) -> Call[ReceiptSummary]:
    """The user's, or the tenant's for an admin's client that has no user."""
    return Call(ReceiptSummary, "GET", "/receipts", {"since": since, "until": until, "limit": _PAGE})


def receipt(receipt_id: str) -> Call[ReceiptView]:
    return Call(ReceiptView, "GET", f"/receipts/{segment(receipt_id)}")


def rate(receipt_id: str, rating: float) -> Call[None]:
    return Call(type(None), "POST", f"/receipts/{segment(receipt_id)}/rating", body={"rating": rating})


def link(*, minutes: int = 30) -> Call[str]:
    return Call(str, "POST", "/links", {"minutes": minutes}, under="url")


def flush() -> Call[Status]:
    return Call(Status, "POST", "/flush")


def export() -> Call[str]:
    """JSON Lines, without their line ends."""
    return Call(str, "GET", "/export")


def import_conversations(
    conversations: Sequence[Mapping[str, Any]],
    *,
    distil: bool = False,
    model: str | None = None,
    provider_key: str | None = None,
    policy: str | None = None,
) -> Call[Imported]:
    params = {"distil": distil, "model": model}
    headers = bearer(provider_key) | memory_headers(Policy=policy)
    return Call(Imported, "POST", "/conversations", params, {"conversations": conversations}, headers=headers)


def import_file(
    data: Iterable[bytes] | AsyncIterable[bytes],
    *,
    dry_run: bool = False,
    skip_bad: bool = False,
    distil: bool = False,
    model: str | None = None,
    provider_key: str | None = None,
    person: str | None = None,
    policy: str | None = None,
) -> Call[dict[str, Any]]:
    """Yields `found`, progress, and `imported`. Nothing happens until it is iterated."""
    params = {"dry_run": dry_run, "skip_bad": skip_bad, "distil": distil, "model": model, "person": person}
    headers = bearer(provider_key) | memory_headers(Policy=policy)
    return Call(dict[str, Any], "POST", "/import", params, headers=headers, content=data)


def import_progress() -> Call[ImportProgress]:
    return Call(ImportProgress, "GET", "/import/progress")


# A tenant


def caller() -> Call[Identity]:
    return Call(Identity, "GET", "/caller", of_tenant=True)


def users(*, containing: str | None = None) -> Call[UserView]:
    return Call(UserView, "GET", "/users", {"q": containing, "limit": _PAGE}, of_tenant=True)


def shared_memories() -> Call[list[SharedView]]:
    return Call(list[SharedView], "GET", "/shared", under="data", of_tenant=True)


def policies() -> Call[list[NamedPolicy]]:
    return Call(list[NamedPolicy], "GET", "/policies", under="data", of_tenant=True)


def policy(name: str) -> Call[Policy]:
    return Call(Policy, "GET", f"/policies/{segment(name)}", of_tenant=True)


def put_policy(name: str, policy: Policy) -> Call[Policy]:
    return Call(Policy, "PUT", f"/policies/{segment(name)}", body=policy, of_tenant=True)


def try_policy(
    policy: Policy, messages: Sequence[Mapping[str, Any]], *, model: str | None = None, provider_key: str | None = None
) -> Call[PolicyTrial]:
    """What it would learn from a sample chat. Nothing is stored."""
    body = {"policy": policy, "messages": messages, "model": model}
    return Call(PolicyTrial, "POST", "/policies/try", body=body, headers=bearer(provider_key), of_tenant=True)


def delete_policy(name: str) -> Call[None]:
    return Call(type(None), "DELETE", f"/policies/{segment(name)}", of_tenant=True)


def keys() -> Call[list[Key]]:
    return Call(list[Key], "GET", "/keys", under="data", of_tenant=True)


def create_key(
    *,
    tenant: str | None = None,
    user: str | None = None,
    role: KeyRole = "manage",
    policy: str | None = None,
    shared: Sequence[str] = (),
    name: str | None = None,
    expires_at: datetime | None = None,
) -> Call[IssuedKey]:
    body = {"tenant": tenant, "user": user, "role": role, "policy": policy, "shared": shared, "name": name}
    body["expires_at"] = expires_at.isoformat() if expires_at else None
    return Call(IssuedKey, "POST", "/keys", body=body, of_tenant=True)


def revoke_key(key_id: str) -> Call[Key]:
    return Call(Key, "DELETE", f"/keys/{segment(key_id)}", of_tenant=True)


def tenants() -> Call[list[TenantView]]:
    return Call(list[TenantView], "GET", "/tenants", under="data", of_tenant=True)


def set_retention(tenant: str, days: Mapping[str, float]) -> Call[None]:
    return Call(type(None), "PATCH", f"/tenants/{segment(tenant)}", body={"retention_days": days}, of_tenant=True)


def set_cap(tenant: str, daily_tokens: int | None) -> Call[None]:
    body = {"extraction_daily_tokens": daily_tokens}
    return Call(type(None), "PATCH", f"/tenants/{segment(tenant)}", body=body, of_tenant=True)


def erase_tenant(tenant: str) -> Call[Counts]:
    return replace(_erasing(f"/tenants/{segment(tenant)}"), of_tenant=True)


def queue() -> Call[QueueView]:
    return Call(QueueView, "GET", "/queue", of_tenant=True)


def retry(job_id: int) -> Call[None]:
    return Call(type(None), "POST", f"/queue/{job_id}/retry", of_tenant=True)


def retry_all() -> Call[int]:
    return Call(int, "POST", "/queue/retry", under="queued", of_tenant=True)


def audit(
    *,
    user: str | None = None,
    tenant: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Call[AuditEntry]:
    params = {"user": user, "tenant": tenant, "actor": actor, "action": action, "since": since, "until": until}
    return Call(AuditEntry, "GET", "/audit", params | {"limit": _PAGE}, of_tenant=True)


def costs(*, user: str | None = None, days: int = 30) -> Call[Costs]:
    return Call(Costs, "GET", "/costs", {"user": user, "days": days}, of_tenant=True)


def statistics(*, hours: int = 24) -> Call[ServerStatistics]:
    return Call(ServerStatistics, "GET", "/statistics", {"hours": hours}, of_tenant=True)
