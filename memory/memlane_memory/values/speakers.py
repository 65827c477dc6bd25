"""Works out who said what, when one message holds the words of several speakers.

In a group chat, each line may open with "Name:". A client may also flatten a whole history into one message:
"Human: … AI: … Human: … AI:".
"""

from dataclasses import replace
from functools import cache
from importlib.resources import files

from memlane_memory.text.language import language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.values.chats import Message, Turn, burst_of

# Up to three words, or up to five that read as a name. People choose any name, and whoever is not recognised would
# speak under the name of the line above.
_PARTICLE = "(?:(?:van|von|d[aeiu]|de[lnr]|l[ae]|bin|al) ){0,2}"
_FULL_NAME = rf"(?:\p{{Lu}}[\w.'’-]{{0,19}} {_PARTICLE}){{1,2}}\p{{Lu}}[\w.'’-]{{0,19}}"
_WORD = r"[^\s:：,，。!！?？]{1,32}"
_PREFIX = Pattern(rf"(?m)^[ \t]*+(?P<name>{_FULL_NAME}|{_WORD}(?: {_WORD}){{0,2}})(?::[ \t]++|：[ \t]*+)(?=\S)")
_MOST_LINES = 100
"""The most prefixes that are read in one message."""
_NOT_NAMES = frozenset(["-", "*", "•", "i", "my", "here", "here's", "this", "step", "option", "question"])
"""A prefix that starts with one of these words is not a name."""

_USER = "Human|HUMAN|User|USER|用户|人类|Usuario|Humano|Пользователь|ユーザー|Benutzer|Utilisateur"
_ASSISTANT = "AI|Assistant|ASSISTANT|Bot|Chatbot|助手|Asistente|IA|Ассистент|アシスタント|KI"
_LABEL = rf"(?:(?P<user>{_USER})|{_ASSISTANT})[:：]"
_OPENING_A_LINE = Pattern(rf"(?m)^[ \t#]{{0,8}}+{_LABEL}")
_ANYWHERE = Pattern(rf"(?<!\S){_LABEL}")
_LAST_LABEL = Pattern(rf"(?:^|\s)(?:{_ASSISTANT})[:：]\s*$")
_ENDING = 40
"""The characters at the end of a message that are searched for the last label."""
_LONGEST_PREAMBLE_READ = 2000


def may_be_same(one: str, other: str) -> bool:
    """Whether two names may be one person's. An empty name matches any, as an app may name its user only at times."""
    return not one or not other or one.casefold() == other.casefold()


def by_speaker(message: Message) -> list[Message]:
    """Splits a user's message that opens with "Name:" at each line that opens so. Each part gets its name."""
    if message.role != "user" or message.name:
        return [message]
    text = message.content.lstrip()
    opening = _PREFIX.match(text)
    if not opening or _is_label(opening["name"]):
        return [message]

    prefixes = [prefix for prefix in _PREFIX.matches(text)[:_MOST_LINES] if not _is_label(prefix["name"])]
    if "```" in text:
        code_start = text.index("```")
        prefixes = [prefix for prefix in prefixes if prefix.start() < code_start]

    ends = [prefix.start() for prefix in prefixes[1:]]
    ends.append(len(text))
    return [
        replace(message, content=text[prefix.end() : end].strip(), name=prefix["name"].removeprefix("@"))
        for prefix, end in zip(prefixes, ends, strict=True)
    ]


def with_speakers(turn: Turn) -> Turn:
    """Returns the turn with its messages split by speaker. All but the last part of its text join the burst."""
    *before, last = by_speaker(Message("user", turn.text, name=turn.name))
    burst = len(before) + sum(len(by_speaker(message)) for message in burst_of(turn))
    history = [part for message in turn.history for part in by_speaker(message)]
    return replace(turn, text=last.content, name=last.name, history=[*history, *before], burst=burst)


def _is_label(name: str) -> bool:
    """Whether a prefix is a label such as "Note" or "My question", an entry of a list, or the start of a sentence."""
    words = name.casefold().replace(".", "").split()
    return not words or words[-1] in _labels() or words[0] in _NOT_NAMES


@cache
def _labels() -> frozenset[str]:
    lines = files("memlane_memory.text").joinpath("labels.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())


def unflattened(turn: Turn) -> Turn:
    """Returns the turn with a flattened message split into its history and its text.

    What stands above the first label becomes context. The message must be the only one, and end with the assistant's
    bare label. Otherwise it is a pasted transcript, and the turn is returned unchanged.
    """
    text = turn.text
    if turn.history or not _LAST_LABEL.search(text[-_ENDING:]):
        return turn

    pattern = _OPENING_A_LINE if "\n" in text.strip() else _ANYWHERE
    labels = pattern.matches(text)
    ends = [label.start() for label in labels[1:]]
    messages = [
        Message("user" if label["user"] else "assistant", text[label.end() : end].strip())
        for label, end in zip(labels, ends, strict=False)
    ]
    if not messages or messages[-1].role != "user":
        return turn
    after_last_label = text[labels[-1].end() :]
    if after_last_label.strip():
        return turn

    preamble = text[: labels[0].start()].strip()
    opening = preamble[:_LONGEST_PREAMBLE_READ]
    if opening and language_of(opening).has("handover", opening):
        return turn
    context = f"{turn.context}\n{preamble}".strip()
    return replace(turn, text=messages[-1].content, history=messages[:-1], context=context, steered=True)
