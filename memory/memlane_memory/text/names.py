"""Tells when two names are of one list, or of one unit.

Only spelling, word order and a few everyday synonyms are looked at. Vectors cannot help: to an embedder, "income" is as
near to "expenses" as "costs" is. Other pairs are left to the extractor, or to a person.
"""

from functools import lru_cache

from memlane_memory.text.clues import clues_of, stem_prefixes, words_of
from memlane_memory.text.patterns import Pattern

_SYNONYMS = {
    "spending": Pattern(
        r"\b(?:spen(?:d|t|ding)|costs?|expens\w+|expenditures?|gastos?|cost[oe]s?|custos?|despesas?|d[ée]penses?|frais"
        r"|spese|costi|расход\w*|траты|затраты)\b|(?:kosten|ausgaben|uitgaven)\b|花费|花销|开销|开支|支出|费用|費用|出費"
    ),
    "task": Pattern(
        r"\b(?:(?:things )?to dos?|todo(?= list|$)|^todos$|(?:open )?tasks?|(?:tareas )?pendientes|tareas|aufgaben"
        r"|дела?|задачи|(?:cose )?da fare|à faire|tâches|tarefas|pendências)\b|待办(?:事项)?|やること|할 일"
    ),
}
_FILLERS = Pattern(r"^a\b|\b(?:the|my|s|list|la|el|los|las|mis?|lista|liste|der|die|список)\b|的|清单|リスト")
_CONNECTIVE = Pattern(r"\b(?:of|on|for|de|del|für|на)\b")
_INCOME = Pattern(
    r"""(?xi) \b(?:incom|earn|salar|wage|revenu|sales|sold|saving|saved|ingres|ganan|gané|venta|ahorr|einnahm|einkomm
    |gehalt|ersparn|receit|vendas|entrat|доход|заработ|зарплат|накоплен) | 收入|工资|赚|存款|収入|給料|수입"""
)
_CURRENCIES = {
    "EUR": ("€", "euro", "euros", "евро", "欧元"),
    "GBP": ("£",),
    "USD": ("us$",),
    "INR": ("₹",),
    "RUB": ("₽", "руб", "рублей"),
    "KRW": ("₩", "원"),
    "JPY": ("円", "yen"),
    "CNY": ("rmb", "yuan", "人民币"),
}
_CODE_OF_NAME = {name: code for code, names in _CURRENCIES.items() for name in (code.casefold(), *names)}
_SHARED_SIGNS = {
    ("$", "dollar", "dollars"): ("USD", "CAD", "AUD", "NZD", "SGD", "HKD"),
    ("$", "peso", "pesos"): ("MXN", "ARS", "CLP", "COP", "PHP"),
    ("¥", "元", "块"): ("CNY", "JPY", "TWD"),
    ("pound", "pounds"): ("GBP",),
}
"""The signs and words that several currencies go by, with those currencies."""


@lru_cache(4096)
def name_key(name: str) -> str:
    """Returns what two names of one list have in common, or two words for one group of its entries."""
    words = words_of(name)
    for plain, pattern in _SYNONYMS.items():
        words = pattern.sub(f" {plain} ", words)

    # "Points for the speech" are "speech points". Elsewhere the order matters: "Tom owes Ann".
    parts = _CONNECTIVE.split(_FILLERS.sub(" ", words))
    telling = " ".join(reversed(parts)).split() or words.split()
    telling.sort(key=lambda word: word in _SYNONYMS)
    return " ".join(map(_stem, telling)) or name


def _stem(word: str) -> str:
    if not word.isalnum():
        return word  # C++ is not C#.
    return "".join(clues_of(word).exact) or word


def is_of_income(text: str) -> bool:
    """Whether a list's name, or a request, speaks of money that comes in or is put by."""
    return _INCOME.search(text) is not None


def is_of_tasks(name: str) -> bool:
    """Whether a list's name says that it is of things to do."""
    return "task" in name_key(name).split()


def name_share(name: str, request: str) -> float:
    """Returns the share of a name's words that a request has."""
    words = stem_prefixes(name_key(name))
    return len(words & stem_prefixes(name_key(request))) / max(len(words), 1)


def unit_key(unit: str) -> str:
    """Returns what two ways to write a unit have in common."""
    plain = unit.casefold().rstrip(".")
    code = _CODE_OF_NAME.get(plain)
    if code:
        return code.casefold()
    return plain.removesuffix("s") if len(plain) > 3 else plain


def may_be_one_currency(sign: str, code: str) -> bool:
    """Whether a sign or a word, such as "$", can stand for the currency that has this code."""
    return any(sign.casefold() in signs and code.upper() in codes for signs, codes in _SHARED_SIGNS.items())
