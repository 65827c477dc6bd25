"""What memory does to one request, and the limits that it was planned within."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from memlane_memory.conversation.replay import Replayed
from memlane_memory.conversation.request import Edit, Sizes
from memlane_memory.conversation.transcript import Prefixes, Transcript
from memlane_memory.conversation.window import Window
from memlane_memory.protocols import ChatModel
from memlane_memory.values.chats import Recall, Scope

Mode: TypeAlias = Literal["on", "read", "write", "shadow", "off"]

PROMPT_SHARE = 7 / 8
"""The share of a model's context that a prompt may take. The rest is for its reply."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What memory may do for a request. Sizes are in tokens."""

    mode: Mode = "on"
    budget: int | None = None
    """The most that the new block may take. By default it follows the options, and the model's context."""
    context_tokens: int | None = None
    window: int = 0
    """The most that the messages may take, or 0 for no limit."""
    sizes: Sizes | None = None
    """The sizes of the request's messages. A window needs them."""
    holdout_share: float = 0
    extractor: ChatModel | None = None
    """The model that distils what is stored of this request, if the engine has none."""
    granted: frozenset[str] | None = None
    """The shared memories that the caller may read, or None for all."""
    only_counts: bool = False
    """Whether the request only counts tokens. It gets its blocks, and leaves nothing behind."""
    reads_store: bool = True
    """False while the caller's key cannot be checked, because the store is down."""
    runs_in_background: bool = False
    """Whether the reply comes in a later request."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    scope: Scope
    transcript: Transcript
    limits: Limits
    ticket: int | None = None
    skipped: str = ""
    """Why memory adds nothing to the request, such as `paused` or `window-too-small`."""
    failed: Mapping[str, str] = field(default_factory=dict)
    """Each part that did not contribute, and why."""
    is_held_out: bool = False
    prefixes: Prefixes | None = None
    """None if no block was looked for."""
    recalled: Recall = field(default_factory=Recall)
    """The block for this turn."""
    fixes: Mapping[int, Recall] = field(default_factory=dict)
    """The new blocks for the latest tool results, by the places of their messages."""
    replayed: Replayed = field(default_factory=Replayed)
    of_window: Edit = field(default_factory=Edit)
    """The changes that the window's cut makes."""
    tokens_sent: int | None = None
    """Under a window, what the messages take once they are edited."""
    awaited_blocks: Recall = field(default_factory=Recall)
    """What the model was shown, if this plan only takes the reply of a background response."""
    withdrawn: Sequence[int] = ()
    """The places of the user's messages whose blocks later requests must take for withdrawn, after a retry."""

    @property
    def is_off_the_record(self) -> bool:
        return self.limits.mode == "off" or self.skipped == "paused"

    @property
    def is_planned(self) -> bool:
        """Whether memory has any part in the request."""
        return not (self.is_off_the_record or self.limits.only_counts or self.skipped == "no-user-text")

    @property
    def learns(self) -> bool:
        transcript = self.transcript
        return self.limits.mode != "read" and transcript.has_content and not transcript.request.is_over

    @property
    def edit(self) -> Edit | None:
        """The changes to the request, or None if it goes as it came."""
        if not (self.prefixes or self.fixes) or self.limits.mode == "shadow":
            return None

        request = self.transcript.request
        recalls = {**self.replayed.blocks, **self.fixes}
        in_results = request.failed_calls(recalls.keys()) if recalls else {}
        if self.recalled.block:
            recalls[request.place] = self.recalled
        blocks = {place: recalled.block for place, recalled in recalls.items() if recalled.block}
        edit = replace(self.of_window.with_blocks(blocks, self.replayed.unthink), in_results=in_results)
        return None if edit == Edit() else edit

    @property
    def shown(self) -> Recall:
        """All the blocks that are sent."""
        if not self.edit:
            return Recall()
        return sum(self.fixes.values(), self.replayed.shown + self.recalled)

    @property
    def new_tokens(self) -> int:
        """The tokens of the blocks that are sent for the first time."""
        if not self.edit:
            return 0
        is_replayed = any(reason.why == "replay" for reason in self.recalled.reasons)
        return sum(fix.tokens for fix in self.fixes.values()) + (0 if is_replayed else self.recalled.tokens)

    @property
    def reported(self) -> Recall:
        """The turn's block together with any new fixes, as the request's headers and receipt tell of them."""
        recalled = self.recalled
        for fix in self.fixes.values():
            recalled = replace(
                recalled,
                block=f"{recalled.block}\n{fix.block}".strip(),
                tokens=recalled.tokens + fix.tokens,
                reasons=[*fix.reasons, *recalled.reasons],
            )
        return recalled

    def without_blocks(self) -> "Plan":
        """Returns the plan with the window's cut alone."""
        request = self.transcript.request
        replayed = self.replayed.restarted(request.place) if request.users else self.replayed
        return replace(self, recalled=Recall(), fixes={}, replayed=replayed)

    def for_retry(self) -> "Plan":
        """Returns the plan that follows a refusal of its blocks. The thinking that was bound to them goes too."""
        request = self.transcript.request
        has_steps = any(entry.role == "tool" for entry in request.entries[request.at :])
        drops_own_block = has_steps and bool(self.recalled.block)
        if not self.replayed.shown.tokens and not drops_own_block:
            return replace(self, recalled=Recall(), fixes={})._recounted()

        plan = self.without_blocks()
        if has_steps:
            # The turn's earlier steps were written with the blocks, and its later ones will be written without.
            first = min(plan.replayed.unthink.start, request.place)
            unthink = range(first, request.entries[-1].place + 1)
            plan = replace(plan, replayed=replace(plan.replayed, unthink=unthink), withdrawn=[request.place])
        return plan._recounted()

    def without_thinking(self) -> "Plan":
        """Returns the plan that follows a refusal of the history's thinking. Later requests then drop that too."""
        request = self.transcript.request
        if not request.users:
            return self
        replayed = replace(self.replayed, unthink=range(request.entries[-1].place + 1))
        first = request.entries[request.users[0]].place
        return replace(self, replayed=replayed, withdrawn=[first, request.place])._recounted()

    def unchanged(self) -> "Plan":
        """Returns the plan for the request as the client wrote it."""
        plan = self.for_retry()
        return replace(plan, replayed=Replayed(restarts=plan.replayed.restarts), of_window=Edit())._recounted()

    def _recounted(self) -> "Plan":
        """Returns the plan with the tokens that its edit leaves, if it has a window."""
        sizes = self.limits.sizes
        if not sizes or not self.prefixes or self.tokens_sent is None:
            return self
        window = Window(self.transcript, self.prefixes, sizes, self.limits.window)
        return replace(self, tokens_sent=window.tokens(self.edit))
