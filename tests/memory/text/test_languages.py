from typing import get_args

import pytest

from memlane_memory.text.language import Cue, language, language_of

SAMPLES = {
    "en": "I've moved to Graz.",
    "de": "Ich bin gegen Nüsse allergisch.",
    "es": "Vivo en Cádiz con mi perro.",
    "ru": "Я живу в Казани.",
    "zh": "我用 Python 写代码。",
    "ja": "猫が好きです。",
    "other": "أعيش في عمّان",
}


@pytest.mark.parametrize("code", SAMPLES)
def test_a_language_is_recognised_and_its_lists_can_be_used(code):
    assert language_of(SAMPLES[code]) is language(code)
    assert language(code).lists.get("cues", {}).keys() <= set(get_args(Cue))
    assert [cue for cue in get_args(Cue) if language(code).has(cue, "")] == []
