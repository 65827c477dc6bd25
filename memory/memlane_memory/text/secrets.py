"""Makes text fit to be stored, queued or shown to the extractor, above all by removing credentials from it."""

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
_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pwd|pin|cv[cv]|otp)|secret|token|credentials?|authorization|cookie"
    r"|(?:api|access|secret|private|signing|license)[_-]?key)"
)
_SECRET_FIELD = Pattern(rf"(?i){_SECRET_NAME}$")
_PASSWORD = Pattern(f"(?i){_PASSWORD_WORDS}")
_TYPED_FIELDS = ("text", "value")
"""The arguments that hold the value when another names it, as in a form's field or a header."""
_IN_A_COMMAND = Pattern(
    rf"(?i)({_SECRET_NAME}(?:=|\\?\": ?| ?[:=] ?(?=[\"']))|(?-i:[A-Z]_KEY)=|--[\w-]{{0,30}}?{_SECRET_NAME} +"
    r"|\b(?:x-api-key|cookie|authorization): *(?:\w+ +)?"
    r"|\b(?:mysql|mariadb)\w*[^|;&\n]{0,200}? (?-i:-p)|\b(?:sshpass|login)[^|;&\n]{0,200}? (?-i:-p) *"
    r"|\bredis-cli[^|;&\n]{0,200}? -a +|\bcurl[^|;&\n]{0,500}? (?:-u|--user) +[\"']?[^\s:]{1,100}:)"
    r"""(?!["']?[$<\[(-])("[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"'&;|,}]++)"""
)
"""A value that a command line or a request passes as a credential."""
_HANDLES_A_SECRET = Pattern(rf"(?i){_SECRET_NAME}|(?-i:[A-Z]_KEY|KEY_[A-Z]|\bsudo -S\b| -[pP] )")
_LIKE_A_SECRET = Pattern(
    r"(?<![\w/.$-])(?=[\w!@#%^*+-]{0,200}?\d)(?=[\w!@#%^*+-]{0,200}?[a-z])"
    r"(?:(?=[\w!@#%^*+-]{0,200}?[A-Z!@#%^*])\w[\w!@#%^*+-]{7,200}+|[a-z\d]{20,200}+)(?![/.(]\w)"
)
"""A word with a digit and mixed case, or a long run of letters and digits, that is no part of a path."""
_AROUND = 100
"""How many characters on each side of a suspected secret the patterns to keep are shown."""


def storable(text: str, keep: Sequence[Pattern] = ()) -> str:
    """Returns the text cleaned as by `without_secrets`, and clipped to the length that is stored."""
    cleaned = without_secrets(clipped(text, LONGEST_READ), keep)
    return clipped(cleaned, LONGEST_MESSAGE)


def without_secrets(text: str, keep: Sequence[Pattern] = ()) -> str:
    """Returns the text without secrets, memory blocks, or characters that UTF-8 cannot encode."""
    encodable = text.encode(errors="replace").decode()
    return redact(without_blocks(encodable), keep)


def without_credentials(text: str, keep: Sequence[Pattern] = ()) -> str:
    """Returns a command or a program's output without secrets. Unlike in prose, any value under such a name is one."""

    def hide(match: Match) -> str:
        is_kept = any(pattern.search(match[2]) for pattern in keep)
        return match[0] if is_kept else match[1] + MARK

    def hide_word(match: Match) -> str:
        return match[0] if any(pattern.search(match[0]) for pattern in keep) else MARK

    lines = _IN_A_COMMAND.sub(hide, without_secrets(text, keep)).split("\n")
    # Programs take credentials in too many ways to list. A line that speaks of one loses all that looks like one.
    return "\n".join(_LIKE_A_SECRET.sub(hide_word, line) if _HANDLES_A_SECRET.search(line) else line for line in lines)


def without_secret_fields(value: object) -> object:
    """Returns parsed JSON with `MARK` for each value whose name says that it is a secret."""
    if isinstance(value, list):
        return list(map(without_secret_fields, value))
    if not isinstance(value, dict):
        return value

    labels = (label for name, label in value.items() if name not in _TYPED_FIELDS and isinstance(label, str))
    names_a_secret = any(_PASSWORD.search(label[:_AROUND]) or _SECRET_FIELD.search(label[:_AROUND]) for label in labels)
    cleaned = {}
    for name, inner in value.items():
        is_secret = _SECRET_FIELD.search(name[-_AROUND:]) or (names_a_secret and name in _TYPED_FIELDS)
        cleaned[name] = MARK if is_secret and inner else without_secret_fields(inner)
    return cleaned


def redact(text: str, keep: Sequence[Pattern] = ()) -> str:
    """Replaces each secret with `MARK`.

    What only looks like a card number or a labelled secret stays if one of the patterns to `keep` covers it.
    """
    keep_patterns = list(keep)

    def is_kept(match: Match, group: int | str) -> bool:
        offset = max(match.start(group) - _AROUND, 0)
        nearby = match.string[offset : match.end(group) + _AROUND]
        start = match.start(group) - offset
        end = start + len(match[group].rstrip("."))
        try:
            kept_matches = (kept for pattern in keep_patterns for kept in pattern.matches(nearby))
            return any(kept.start() <= start and end <= kept.end() for kept in kept_matches)
        except PatternTimeout:
            # After one timeout, none of the patterns is tried on the rest of this text.
            keep_patterns.clear()
            return False

    def hide_labelled(match: Match) -> str:
        return match[0] if is_kept(match, "value") else _hide_value(match)

    def hide_card(match: Match) -> str:
        if _passes_luhn(match[0]) and not is_kept(match, 0):
            return MARK
        return match[0]

    text = _KNOWN_SHAPES.sub(MARK, text)
    text = _IN_URL.sub(rf"\1{MARK}", text)
    text = _BEARER.sub(rf"\1{MARK}", text)
    text = _LABELLED.sub(hide_labelled, text)
    return _CARD.sub(hide_card, text)


def _hide_value(match: Match) -> str:
    """Returns a labelled value with `MARK` in its place, if it looks like a secret.

    Prose and code are spared, as in "the secret is patience" and `token = request.token`.
    """
    label = match[1]
    value = match["value"].rstrip(".")
    is_quoted = label[-1] in "\"'`"
    has_digit = any(char.isdigit() for char in value)
    if match["password"]:
        is_secret = is_quoted or has_digit or any(char in "!@#%&*" for char in value)
    else:
        is_secret = len(value) >= 12 and (is_quoted or has_digit)

    is_placeholder = value[:1] in "[$<"
    if not is_secret or is_placeholder:
        return match[0]
    full_stops = match["value"][len(value) :]
    return label + MARK + full_stops


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
