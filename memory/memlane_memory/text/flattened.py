"""Reads a history that a client has flattened into one message: "Human: … AI: … Human: … AI:"."""

from dataclasses import replace

from memlane_memory.model import Message, Turn
from memlane_memory.text.language import language_of
from memlane_memory.text.patterns import Pattern

_USER = "Human|HUMAN|User|USER|用户|人类|Usuario|Humano|Пользователь|ユーザー|Benutzer|Utilisateur"
_ASSISTANT = "AI|Assistant|ASSISTANT|Bot|Chatbot|助手|Asistente|IA|Ассистент|アシスタント|KI"
_LABEL = rf"(?:(?P<user>{_USER})|{_ASSISTANT})[:：]"
_OPENING_A_LINE = Pattern(rf"(?m)^[ \t#]{{0,8}}+{_LABEL}")
_ANYWHERE = Pattern(rf"(?<!\S){_LABEL}")
_LAST_LABEL = Pattern(rf"(?:^|\s)(?:{_ASSISTANT})[:：]\s*$")
_ENDING = 40
_LONGEST_PREAMBLE_READ = 2000


def unflattened(turn: Turn) -> Turn:
    """Returns the turn with such a message as its history and its text. What stands above the first label is context.

    The message must be the only one, and end with the assistant's bare label. Otherwise it is a pasted transcript.
    """
    text = turn.text
    if turn.history or not _LAST_LABEL.search(text[-_ENDING:]):
        return turn
    labels = (_OPENING_A_LINE if "\n" in text.strip() else _ANYWHERE).matches(text)
    ends = [label.start() for label in labels[1:]]
    said = [
        Message("user" if label["user"] else "assistant", text[label.end() : end].strip())
        for label, end in zip(labels, ends, strict=False)
    ]
    if not said or said[-1].role != "user" or text[labels[-1].end() :].strip():
        return turn

    preamble = text[: labels[0].start()].strip()
    opening = preamble[:_LONGEST_PREAMBLE_READ]
    if opening and language_of(opening).has("handover", opening):
        return turn
    context = f"{turn.context}\n{preamble}".strip()
    return replace(turn, text=said[-1].content, history=said[:-1], context=context, steered=True)
