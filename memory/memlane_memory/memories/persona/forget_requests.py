"""Checks that a request to forget is the user's own, and that in a group it is of their own words."""

from collections.abc import Sequence

from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.quoted import QuotedStretches
from memlane_memory.memories.persona.transcript import Transcript
from memlane_memory.text.language import language_of
from memlane_memory.views import DroppedFinding


def refused_requests(
    findings: Sequence[Finding], transcript: Transcript, quoted: QuotedStretches, *, is_group: bool
) -> dict[Finding, DroppedFinding]:
    """Returns the findings to forget that must be dropped. One without a target names a message by its quote."""
    requests = [finding for finding in findings if finding.action == "forget"]
    own = [each for each in requests if not quoted.cover(each.source.message_id, each.source.quote)]
    # "Off the record" also takes a paste that came with it.
    forgets_messages = any(not each.target for each in own)
    refused = {}
    for request in requests:
        if request not in own and (request.target or not forgets_messages):
            refused[request] = DroppedFinding("", request.source.quote, "quoted")
        elif is_group and not request.target and request.item.speaker.casefold() not in _askers(own, transcript):
            refused[request] = DroppedFinding("", request.source.quote, "speaker")
    return refused


def _askers(requests: Sequence[Finding], transcript: Transcript) -> set[str]:
    """Returns who has asked to forget: by the word lists, or else whoever spoke last of those concerned."""
    said = (line for line in transcript.lines if line.new and line.message.role == "user")
    asking = [line for line in said if language_of(line.words.text).has("forget", line.words.text)]
    if asking:
        return {line.message.name.casefold() for line in asking}
    last = max(requests, key=lambda request: request.source.message_id)
    return {last.item.speaker.casefold()}
