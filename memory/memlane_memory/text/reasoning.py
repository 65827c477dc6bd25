"""Tells a model's answer from the reasoning that it writes before it."""

from memlane_memory.text.patterns import Pattern

# Models differ in their brackets and in their word, but the word is always one for thinking.
_WORD = r"(?:think|thought|reason|reflect|analysis|scratch_?pad|monologue|deliberat)"
_NAME = rf"[\w:-]{{0,20}}?{_WORD}[\w:-]{{0,20}}"
_OPENING = Pattern(
    rf"(?i)\s*+(?:<\|channel\|?>{_WORD}|<details type=\"reasoning\""
    rf"|<\|?(?P<name>{_NAME})(?: [^<>\n]{{0,200}})?\|?>|◁(?P<name>{_NAME})▷|\[(?P<square>{_NAME})\])"
)
_END_OF_CHANNEL = Pattern(r"<channel\|>|<\|channel\|>final<\|message\|>|</details>")
_ENDING = Pattern(
    rf"(?i)(?:<\|?/|◁/|\[/)(?P<name>{_NAME})(?:\|?>|▷|\])|<\|(?P<name>(?:end_{_NAME}|{_WORD}\w{{0,4}}_end))\|>"
)
_AN_ANSWER = Pattern(r"(?is)<\|?(?:begin_of_solution|start_response|answer|response)\|?>(.*)<[|/]\w{1,20}\|?>")
_MOST_BLOCKS = 8


def without_reasoning(text: str) -> str:
    """Reasoning opens a reply. Some chat templates open it themselves, so only its end may be there."""
    answer = text if _OPENING.match(text) else text[_lone_ending(text) :]
    for _ in range(_MOST_BLOCKS):
        if not (opening := _OPENING.match(answer)):
            break
        name = opening["name"] or opening["square"]
        if end := _ending_of(name, answer) if name else _end_of_channel(answer):
            answer = answer[end:]
        elif opening["square"] and opening["square"] != "THINK":
            break  # "[thinking] Well…" is a stage direction.
        else:
            return ""
    wrapped = _AN_ANSWER.fullmatch(answer.strip()) if len(answer) < len(text) else None
    return (wrapped[1] if wrapped else answer).strip()


def after_any_reasoning(text: str) -> str:
    """For an answer that is data, and so would not mention a tag."""
    end = None if _OPENING.match(text) else _ENDING.search(text)
    return without_reasoning(text[end.end() :] if end else text)


def _ending_of(name: str, text: str) -> int:
    ends = (end for end in _ENDING.matches(text) if end[0].startswith("<|") or end["name"].lower() == name.lower())
    return next((end.end() for end in ends), 0)


def _end_of_channel(text: str) -> int:
    return end.end() if (end := _END_OF_CHANNEL.search(text)) else 0


def _lone_ending(text: str) -> int:
    """Where it ends, or 0. A mention is within a sentence, in code, or after its opening tag."""
    if not any(mark in text for mark in ("</", "[/", "◁/", "<|")) or not (end := _ENDING.search(text)):
        return 0
    before, after = text[: end.start()], text[end.end() : end.end() + 1]
    if before.count("```") % 2 or any(bracket + end["name"] in before for bracket in "<[◁"):
        return 0
    opens_line, closes_line = not before.rstrip(" ") or before.rstrip(" ").endswith("\n"), after in ("\n", "\r")
    ends_sentence = before[-1:] in (".", "!", "?", "。")
    joins_words = before[-1:].isalnum() and before[-1:].isascii() and after.isalnum()
    is_real = (opens_line and (closes_line or after.isalnum())) or ends_sentence or joins_words
    return end.end() if is_real or (closes_line and before[-1:].isalnum()) else 0
