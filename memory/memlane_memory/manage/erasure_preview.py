"""Shows all that an erasure would take, so that its owner can be asked first."""

from memlane_memory.erasure import parts
from memlane_memory.erasure.parts import Target
from memlane_memory.manage import listings
from memlane_memory.manage.listings import item_view
from memlane_memory.store import forgettings, items, schema, summaries, topics
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.chats import Scope
from memlane_memory.values.views import ErasedMessage, ErasurePreview


def preview(tx: ScopeTransaction, scope: Scope, target: Target) -> ErasurePreview:
    rewrite, traces, copies = parts.foreseen(tx.connection, scope, target)
    affected = sorted(rewrite.contents, key=lambda message: message.id)
    conversation_ids = sorted({message.conversation_id for message in affected})
    filed_under = tx.ids_where(schema.passages.c.message_id, [message.id for message in affected], "topic_id")
    topic_ids = {*topics.only_in(tx, filed_under, conversation_ids), *traces.topics}
    forgetting_ids = {*copies, *forgettings.within(tx, conversation_ids)}

    erased_messages = [
        ErasedMessage(**vars(view), left=rewrite.contents[message])
        for message, view in zip(affected, listings.message_views(tx, affected), strict=True)
        if view.conversation != target.conversation
    ]
    lost_items = [item_view(item) for item in items.by_ids(tx, rewrite.lost)]
    lost_summaries = summaries.of_conversations(tx, [*conversation_ids, *traces.conversations])
    return ErasurePreview(
        messages=erased_messages,
        items=lost_items,
        summaries=list(lost_summaries.values()),
        topics=_topic_names(tx, topic_ids),
        forgotten=_hidden_texts(tx, forgetting_ids),
    )


def _topic_names(tx: ScopeTransaction, topic_ids: set[int]) -> list[str]:
    if not topic_ids:
        return []
    return [name for topic_id, name in topics.names(tx).items() if topic_id in topic_ids]


def _hidden_texts(tx: ScopeTransaction, forgetting_ids: set[int]) -> list[str]:
    """Returns the texts of the messages that these requests to forget have hidden."""
    texts = []
    for forgetting in forgettings.find(tx, done=True):
        if forgetting.id in forgetting_ids:
            texts += [message.content for message in forgetting.copy.messages.values()]
    return texts
