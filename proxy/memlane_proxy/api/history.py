"""What was said: messages, conversations and topics, and search through it all."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from memlane_memory.manage import browsing
from memlane_memory.manage.browsing import ConversationView, TopicView
from memlane_memory.manage.erasure import Target
from memlane_memory.manage.searching import Hit
from memlane_memory.manage.views import MessageView
from memlane_memory.store.scopes import ScopeTransaction
from memlane_proxy.api.dependencies import ActorDep, Erased, ManagedScope, ServicesDep
from memlane_proxy.api.paging import Filtered, Id, Page, Paged, listed, page_of

router = APIRouter(prefix="/v1/memory", tags=["history"])


@router.get("/search")
async def search(
    q: Annotated[str, Query(min_length=1, max_length=2000)],
    scope: ManagedScope,
    services: ServicesDep,
    wanted: Filtered,
    limit: Annotated[int, Query(ge=1, le=200)] = 20,
) -> Page[Hit]:
    """Items and messages, by their words and their meaning. The best come first."""
    return Page(data=await services.manager.search(scope, q, wanted, limit))


@router.get("/messages", response_model=Page[MessageView])
async def list_messages(scope: ManagedScope, services: ServicesDep, wanted: Filtered, window: Paged) -> Response:
    def read(tx: ScopeTransaction) -> Response:
        found = browsing.message_page(tx, wanted, window.cursor, window.limit + 1)
        page = page_of(found, window.limit, lambda message: message.id)
        return listed(page.data, next=page.next)

    return await services.manager.read_long(scope, read)


@router.delete("/messages/{message_id}")
async def erase_message(message_id: Id, scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> Erased:
    """Erase a message, what was learnt from it, and the replies that repeated it."""
    erase = Target(messages=[message_id])
    return Erased(
        erased=await services.manager.erase_within(scope, erase, actor("erase", scope, f"message {message_id}"))
    )


@router.get("/conversations")
async def list_conversations(
    scope: ManagedScope, services: ServicesDep, wanted: Filtered, window: Paged
) -> Page[ConversationView]:
    read = partial(browsing.conversation_page, wanted=wanted, before=window.cursor, limit=window.limit + 1)
    return page_of(
        await services.manager.read_long(scope, read), window.limit, lambda conversation: conversation.cursor
    )


@router.delete("/conversations/{name:path}")
async def erase_conversation(name: str, scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> Erased:
    # A conversation's id may be its title, so the audit log does not get it.
    erase = Target(conversation=name)
    return Erased(erased=await services.manager.erase_within(scope, erase, actor("erase", scope, "conversation")))


@router.get("/topics", response_model=Page[TopicView])
async def list_topics(scope: ManagedScope, services: ServicesDep) -> Response:
    return await services.manager.read_long(scope, lambda tx: listed(browsing.topics(tx)))
