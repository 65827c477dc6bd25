"""Shows all that an erasure would take, so that its owner can be asked first."""

from memlane_memory.erasure import parts
from memlane_memory.erasure.parts import Target
from memlane_memory.manage import lists
from memlane_memory.manage.lists import item_view
from memlane_memory.store import forgettings, items, schema, summaries, topics
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.chats import Scope
from memlane_memory.values.views import ErasedMessage, ErasurePreview


def preview(tx: ScopeTransaction, scope: Scope, target: Target) -> ErasurePreview:
    rewrite, traces, copies = parts.foreseen(tx.connection, scope, target)
    said = sorted(rewrite.contents, key=lambda message: message.id)
    conversation_ids = sorted({message.conversation_id for message in said})
    filed = tx.ids_where(schema.passages.c.message_id, [message.id for message in said], "topic_id")
    topic_ids = {*topics.only_in(tx, filed, conversation_ids), *traces.topics}
    hidden = {*copies, *forgettings.within(tx, conversation_ids)}
    return ErasurePreview(
        messages=[
            ErasedMessage(**vars(view), left=rewrite.contents[message])
            for message, view in zip(said, lists.message_views(tx, said), strict=True)
            if view.conversation != target.conversation
        ],
        items=[item_view(item) for item in items.by_ids(tx, rewrite.lost)],
        summaries=list(summaries.of_conversations(tx, [*conversation_ids, *traces.conversations]).values()),
        topics=[name for number, name in topics.names(tx).items() if number in topic_ids] if topic_ids else [],
        forgotten=[
            message.content
            for each in forgettings.find(tx, done=True)
            if each.id in hidden
            for message in each.copy.messages.values()
        ],
    )
