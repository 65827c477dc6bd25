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
_BRACKETS = "<[◁"
"""Every tag opens with one of these."""
_MOST_BLOCKS = 8


def without_reasoning(text: str) -> str:
    """Returns a reply without the reasoning that opens it, or "" if the reasoning never ends.

    Some chat templates write the opening tag themselves, so the reply may have only the closing one.
    """
    if not any(bracket in text for bracket in _BRACKETS):
        return text.strip()

    answer = text
    if not _OPENING.match(text):
        answer = text[_lone_ending(text) :]

    for _ in range(_MOST_BLOCKS):
        opening = _OPENING.match(answer)
        if not opening:
            break
        name = opening["name"] or opening["square"]
        end = _ending_of(name, answer) if name else _end_of_channel(answer)
        if end:
            answer = answer[end:]
        elif opening["square"] and opening["square"] != "THINK":
            break  # "[thinking] Well…" is a stage direction.
        else:
            return ""

    # After their reasoning, some models wrap the answer in a tag too.
    if len(answer) < len(text):
        wrapped = _AN_ANSWER.fullmatch(answer.strip())
        if wrapped:
            answer = wrapped[1]
    return answer.strip()


def after_any_reasoning(text: str) -> str:
    """Returns the answer, taking any closing tag for the end of reasoning.

    It is for an answer that is data, and so would not mention such a tag.
    """
    if not _OPENING.match(text):
        ending = _ENDING.search(text)
        if ending:
            text = text[ending.end() :]
    return without_reasoning(text)


def _ending_of(name: str, text: str) -> int:
    """Returns the offset after the tag that closes the named block, or 0 if there is none."""
    for ending in _ENDING.matches(text):
        if ending[0].startswith("<|") or ending["name"].lower() == name.lower():
            return ending.end()
    return 0


def _end_of_channel(text: str) -> int:
    ending = _END_OF_CHANNEL.search(text)
    return ending.end() if ending else 0


def _lone_ending(text: str) -> int:
    """Returns the offset after a closing tag that was never opened, or 0 if there is none.

    A tag is only a mention if it stands within a sentence, in code, or after its opening tag.
    """
    if not any(mark in text for mark in ("</", "[/", "◁/", "<|")):
        return 0
    ending = _ENDING.search(text)
    if not ending:
        return 0

    before = text[: ending.start()]
    is_in_code = before.count("```") % 2 == 1
    if is_in_code or any(bracket + ending["name"] in before for bracket in _BRACKETS):
        return 0

    previous = before[-1:]
    following = text[ending.end() : ending.end() + 1]
    opens_line = before.rstrip(" ")[-1:] in ("", "\n")
    closes_line = following in ("\n", "\r")
    ends_sentence = previous in (".", "!", "?", "。")
    joins_words = previous.isalnum() and previous.isascii() and following.isalnum()
    is_real = (
        (opens_line and (closes_line or following.isalnum()))
        or ends_sentence
        or joins_words
        or (closes_line and previous.isalnum())
    )
    return ending.end() if is_real else 0
