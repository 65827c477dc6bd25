"""Reads a shell command: its words, and whether it only shows something."""

from memlane_memory.text.patterns import Pattern

_WORD = Pattern(r"[\p{L}\p{N}]+")
_SHELL = Pattern(r"^(?:(?:/\w+)*/)?(?:ba|z)?sh -l?c ['\"]?")
_PLUMBING = Pattern(r"\bcd \S+ ?(?:&&|;)|\d?>&?\S+|\| *(?:tail|head|grep|tee|cat)\b[^|;&]*")
_SEPARATOR = Pattern(r"&&|\|\||[;|⏎]")
_ONLY_LOOKS = Pattern(
    r"\s*(?:$|(?:ls|cat|head|tail|grep|rg|find|wc|pwd|which|type|echo|printenv|env$|ps|lsof|ss|netstat|stat|file|tree|du|df"
    r"|sed -n|nl|jq|diff|cmp|test|sort|sleep"
    r"|git (?:status|diff|log|show|blame|ls-files|grep)|docker (?:compose )?(?:ps|logs|images|inspect))(?!\S)"
    r"|.* (?:--version|--help)\s*$)"
)


def _bare(command: str) -> str:
    return _PLUMBING.sub(" ", _SHELL.sub("", command))


def only_looks(command: str) -> bool:
    """Whether a command only shows something, and so can mend nothing."""
    writes_a_file = " > " in command or " >> " in command
    return not writes_a_file and all(map(_ONLY_LOOKS.match, _SEPARATOR.split(_bare(command))))


def words_in(command: str) -> set[str]:
    """Returns a command's arguments, and the words in them."""
    bare = _bare(command)
    return {*bare.split(), *_WORD.findall(bare)}
