"""Routes for what was said: messages, conversations, topics, speakers and projects. Also search and previews."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from memlane_memory import ConversationView, ErasurePreview, Hit, MessageView, ProjectView, SpeakerView, TopicView
from memlane_proxy.api.dependencies import ActorDep, AsUserDep, ScopeDep, ServicesDep
from memlane_proxy.api.pagination import FilterDep, Id, OptionalId, WindowDep, listed, page_from, page_of
from memlane_proxy.schemas import Erased, Page

router = APIRouter(prefix="/v1/memory", tags=["history"])


@router.get("/search")
async def search(
    q: Annotated[str, Query(min_length=1, max_length=2000)],
    scope: ScopeDep,
    services: ServicesDep,
    wanted: FilterDep,
    limit: Annotated[int, Query(ge=1, le=200)] = 20,
    cursor: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Page[Hit]:
    """Items and messages, by their words and their meaning. The best come first."""
    hits = await services.memory.search(scope, q, where=wanted, limit=cursor + limit + 1)
    return page_from(hits[cursor:], cursor, limit)


@router.get("/erasure", response_model=ErasurePreview)
async def preview_erasure(
    scope: ScopeDep,
    services: ServicesDep,
    as_user: AsUserDep,
    item: OptionalId = None,
    message: OptionalId = None,
    conversation: str | None = None,
) -> Response:
    """All that erasing this item, message or conversation would take. Nothing is changed."""
    preview = await services.memory.preview_erasure(
        scope, item_id=item, message_id=message, conversation=conversation, as_user=as_user
    )
    other_fields = {name: value for name, value in vars(preview).items() if name != "messages"}
    return await listed(preview.messages, "messages", **other_fields)


@router.get("/messages", response_model=Page[MessageView])
async def list_messages(scope: ScopeDep, services: ServicesDep, wanted: FilterDep, window: WindowDep) -> Response:
    messages = await services.memory.messages(scope, where=wanted, before=window.cursor, limit=window.limit + 1)
    page = page_of(messages, window.limit, lambda message: message.id)
    return await listed(page.data, next=page.next)


@router.get("/messages/{message_id}")
async def get_message(message_id: Id, scope: ScopeDep, services: ServicesDep) -> MessageView:
    return await services.memory.message(scope, message_id)


@router.delete("/messages/{message_id}")
async def erase_message(
    message_id: Id, scope: ScopeDep, services: ServicesDep, actor: ActorDep, as_user: AsUserDep
) -> Erased:
    """Erase a message, what was learnt from it, and the replies that repeated it."""
    return Erased(erased=await services.memory.erase_message(scope, message_id, actor=actor, as_user=as_user))


@router.get("/conversations")
async def list_conversations(
    scope: ScopeDep,
    services: ServicesDep,
    wanted: FilterDep,
    window: WindowDep,
    topic: OptionalId = None,
    notes: Annotated[bool, Query(description="Whether the notes of items that were added by hand count.")] = True,
    by_time: Annotated[bool, Query(description="By their last message, and not by when they were stored.")] = False,
) -> Page[ConversationView]:
    conversations = await services.memory.conversations(
        scope,
        where=replace(wanted, topic=topic, notes=notes),
        before=window.cursor,
        limit=window.limit + 1,
        by_time=by_time,
    )
    return page_of(conversations, window.limit, lambda conversation: conversation.cursor)


@router.delete("/conversations/{name:path}")
async def erase_conversation(
    name: str, scope: ScopeDep, services: ServicesDep, actor: ActorDep, as_user: AsUserDep
) -> Erased:
    return Erased(erased=await services.memory.erase_conversation(scope, name, actor=actor, as_user=as_user))


@router.get("/topics", response_model=Page[TopicView])
async def list_topics(scope: ScopeDep, services: ServicesDep) -> Response:
    return await listed(await services.memory.topics(scope))


@router.get("/speakers", response_model=Page[SpeakerView])
async def list_speakers(scope: ScopeDep, services: ServicesDep) -> Response:
    """The names that the users' messages have had."""
    return await listed(await services.memory.speakers(scope))


@router.delete("/speakers/{name:path}")
async def erase_speaker(name: str, scope: ScopeDep, services: ServicesDep, actor: ActorDep) -> Erased:
    """Erase one speaker's messages, what was learnt from them, and the replies that repeated them."""
    return Erased(erased=await services.memory.erase_speaker(scope, name, actor=actor))


@router.get("/projects", response_model=Page[ProjectView])
async def list_projects(scope: ScopeDep, services: ServicesDep) -> Response:
    """The working directories of coding agents. `?project=` filters items, messages, conversations and search."""
    return await listed(await services.memory.projects(scope))


@router.delete("/projects")
async def erase_project(name: str, scope: ScopeDep, services: ServicesDep, actor: ActorDep) -> Erased:
    """Erase all that was said and learnt in one project. Facts about the person stay."""
    return Erased(erased=await services.memory.erase_project(scope, name, actor=actor))
