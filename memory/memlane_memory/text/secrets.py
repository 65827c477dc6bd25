"""Removes credentials from text before it is stored, queued or shown to the extractor.

Makes text fit to be stored.
"""

from collections.abc import Sequence

from memlane_memory.errors import PatternTimeout
from memlane_memory.text.lengths import LONGEST_MESSAGE, LONGEST_READ, clipped
from memlane_memory.text.markup import without_blocks
from memlane_memory.text.patterns import Match, Pattern

MARK = "[secret removed]"

_KNOWN_SHAPES = Pattern(
    r"""(?xsa)
    -----BEGIN[ A-Z0-9]{0,40}PRIVATE\ KEY(?:\ BLOCK)?-----
      (?: (?:(?!-----BEGIN).){0,16000}?-----END[ A-Z0-9]{0,60}----- | (?:(?:\s|\\n)*[A-Za-z0-9+/=]{16,})* )
    | (?<![A-Za-z0-9_-])(?:
        (?:sk|rk)[-_](?=[A-Za-z0-9_-]{0,200}[0-9A-Z])[A-Za-z0-9_-]{16,}     # OpenAI, Anthropic, Stripe
      | sk-[a-z]{24,}
      | (?:gh[pousr]|github_pat|hf|gsk|npm|whsec|mlk|r8|dop_v1|shpat)_[A-Za-z0-9_-]{20,}
      | (?:glpat|xox[abeprs]|xapp|xai|pplx|pypi)-[A-Za-z0-9_-]{18,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | AIza[A-Za-z0-9_-]{30,}
      | ya29\.[A-Za-z0-9_-]{20,}
      | SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}
      | eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}          # JSON Web Token
    )
    """
)
_IN_URL = Pattern(r"(://[^\s:/@]{0,100}:)([^\s/@]{1,200})(?=@)")
_BEARER = Pattern(r"(?a)\b((?:Bearer|Basic) +)((?=[\w.~+/-]{0,200}\d)[\w.~+/-]{16,}=*)")
_PASSWORD_WORDS = "password|passphrase|passwd|passcode|passwort|contraseña|mot de passe|senha|пароль|密码|パスワード"
_KEY_WORDS = "(?:api|access|secret|private|account)[ _-]?key|secret|token|密钥"
_LABELLED = Pattern(
    rf"(?i)((?:(?P<password>{_PASSWORD_WORDS})|{_KEY_WORDS})[\"']?"
    rf"(?: {{0,3}}[:=：是は]| (?:is|ist|es|est):?) {{0,3}}[\"'`]?)"
    r"(?P<value>[!#-&*+\--:<-_a-z|~]{4,})"
)
# Only American Express has 15 digits. So has an IMEI, with the same checksum.
_CARD = Pattern(r"(?<![\d.-])(?:(?:[3-6]\d|2[2-7])\d\d(?:[ -]?\d){12}|3[47]\d\d(?:[ -]?\d){11})(?![\d-])")
_AROUND = 100


def redact(text: str, keep: Sequence[Pattern] = ()) -> str:
    """What only looks like a card number or a labelled secret stays if one of the patterns to `keep` covers it."""

    def is_kept(match: Match, group: int | str) -> bool:
        start = max(match.start(group) - _AROUND, 0)
        first, last = match.start(group) - start, match.start(group) + len(match[group].rstrip(".")) - start
        near = match.string[start : match.end(group) + _AROUND]
        try:
            return any(kept.start() <= first and last <= kept.end() for each in usable for kept in each.matches(near))
        except PatternTimeout:
            usable.clear()
            return False

    usable = list(keep)
    text = _KNOWN_SHAPES.sub(MARK, text)
    text = _IN_URL.sub(rf"\1{MARK}", text)
    text = _BEARER.sub(rf"\1{MARK}", text)
    text = _LABELLED.sub(lambda match: match[0] if is_kept(match, "value") else _hide_value(match), text)
    return _CARD.sub(lambda match: MARK if _passes_luhn(match[0]) and not is_kept(match, 0) else match[0], text)


def _hide_value(match: Match) -> str:
    """Spares prose and code, as in "the secret is patience" and `token = request.token`."""
    value = match["value"].rstrip(".")
    quoted = match[1][-1] in "\"'`"
    has_digit = any(char.isdigit() for char in value)
    if match["password"]:
        secret = quoted or has_digit or any(char in "!@#%&*" for char in value)
    else:
        secret = len(value) >= 12 and (quoted or has_digit)
    return match[1] + MARK + match["value"][len(value) :] if secret and value[:1] not in "[$<" else match[0]


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def storable(text: str, keep: Sequence[Pattern] = ()) -> str:
    return clipped(without_secrets(clipped(text, LONGEST_READ), keep), LONGEST_MESSAGE)


def without_secrets(text: str, keep: Sequence[Pattern] = ()) -> str:
    return redact(without_blocks(text.encode(errors="replace").decode()), keep)
