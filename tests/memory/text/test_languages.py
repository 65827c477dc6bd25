from datetime import date
from typing import get_args

import pytest

from memlane_memory.text.language import Cue, language, language_of
from memlane_memory.text.mentions import mentions_of

SAMPLES = {
    "en": "I've moved to Graz.",
    "de": "Ich bin gegen Nüsse allergisch.",
    "es": "Vivo en Cádiz con mi perro.",
    "ru": "Я живу в Казани.",
    "zh": "我用 Python 写代码。",
    "ja": "猫が好きです。",
    "ar": "أعيش في عمّان",
    "nl": "Mijn zus is in de tuin",
    "id": "Apakah ibuprofen aman dengan warfarin saya?",
    "pt": "O ibuprofeno é seguro com a minha varfarina?",
    "fr": "On a un chien, et je suis allergique",
}


@pytest.mark.parametrize("code", SAMPLES)
def test_a_language_is_recognised_and_its_lists_can_be_used(code):
    assert language_of(SAMPLES[code]) is language(code)
    assert language(code).lists.get("cues", {}).keys() <= set(get_args(Cue))
    assert [cue for cue in get_args(Cue) if language(code).has(cue, "")] == []


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("Je pars demain à Lyon", ["2025-03-05"]),
        ("Besok saya pergi ke dokter gigi", ["2025-03-05"]),
        ("Fui ao médico ontem de manhã", ["2025-03-03"]),
        ("Ik ben 3 dagen geleden gevallen", ["2025-03-01"]),
        ("Я переехала на прошлой неделе", ["2025-02-24 to 03-02"]),
        ("We met last Saturday, and two months ago", ["2025-03-01", "2025-01"]),
        ("上周六和两天前", ["2025-03-01", "2025-03-02"]),
        ("I may have sat there in the last week of term", []),
        ("Siempre corro por la mañana", []),
        ("Guten Morgen, wie geht es dir?", []),
        ("Je pars dans 5 m avec mon frère", []),
        ("मैं कल बाजार गया था", []),
    ],
)
def test_a_relative_date_is_resolved_or_left_alone(text, days):
    assert list(map(str, mentions_of(text, language_of(text), date(2025, 3, 4)))) == days


@pytest.mark.parametrize("text", ["I live in Graz.", "i live in utrecht", "I love pasta.", "My name is Björn Müller"])
def test_a_foreign_name_does_not_change_a_short_sentences_language(text):
    assert language_of(text).code == "en"
