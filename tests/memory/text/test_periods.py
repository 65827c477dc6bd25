"""The days that a request names."""

from datetime import date

import pytest

from memlane_memory.text.periods import period_asked

TODAY = date(2026, 12, 30)


def days(text, *, ahead):
    period = period_asked(text, TODAY, ahead=ahead)
    return period and " ".join(map(str, period))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("give me a rundown of my october", "2026-10-01 2026-10-31"),
        ("what did I do in October last year", "2025-10-01 2025-10-31"),
        ("how much have I spent since May", "2026-05-01 2026-12-30"),
        ("how far did I run in the last seven days", "2026-12-24 2026-12-30"),
        ("what did I do last week", "2026-12-21 2026-12-27"),
        ("what did I do in the past week", "2026-12-24 2026-12-30"),
        ("what happened between the 10th and the 20th of August", "2026-08-10 2026-08-20"),
        ("what did I do three weeks ago", "2026-12-07 2026-12-13"),
        ("qué hice la semana pasada", "2026-12-21 2026-12-27"),
        ("Что у меня было в июле?", "2026-07-01 2026-07-31"),
        ("Wie viele Kilometer bin ich seit Mai geradelt?", "2026-05-01 2026-12-30"),
        ("qu'est-ce que j'ai fait le mois dernier", "2026-11-01 2026-11-30"),
        ("co robiłem we wrześniu", "2026-09-01 2026-09-30"),
        ("Eylül'de neler yaptım", "2026-09-01 2026-09-30"),
        ("mit csináltam szeptemberben", "2026-09-01 2026-09-30"),
        ("我7月份都发生了些啥", "2026-07-01 2026-07-31"),
        ("私の10月を振り返って", "2026-10-01 2026-10-31"),
        ("지난주에 나 뭐 했지", "2026-12-21 2026-12-27"),
        ("ماذا حدث في حياتي في شهر أكتوبر؟", "2026-10-01 2026-10-31"),
        ("how much did I spend before October", "1800-01-01 2026-09-30"),
        ("what is my total up to today", "1800-01-01 2026-12-30"),
        ("how much did I spend after September", "2026-10-01 2026-12-30"),
        ("how much did I spend from November to February", "2026-11-01 2027-02-28"),
        ("what did I do in summer 2025", "2025-06-01 2025-08-31"),
        ("what did I do last December", "2025-12-01 2025-12-31"),
        ("I have 2025 euros, how much have I spent", None),
        ("may I see what is left on my list", None),
        ("I started with 25 days of leave, how many are left", None),
        ("cuánto fue el segundo pago de la boda", None),
        ("what happened on the 31st of February", "2026-02-01 2026-02-28"),
    ],
)
def test_a_request_looks_back(text, expected):
    assert days(text, ahead=False) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("am I free on Friday", "2027-01-01 2027-01-01"),
        ("anything on this weekend?", "2027-01-02 2027-01-03"),
        ("what is coming up in the next two weeks", "2026-12-30 2027-01-12"),
        ("what have I got in March", "2027-03-01 2027-03-31"),
        ("am I free next tuesday afternoon, the 5th", "2027-01-05 2027-01-05"),
        ("que tengo de aqui al 12 de enero", "2026-12-30 2027-01-12"),
        ("Пятого января я свободна?", "2027-01-05 2027-01-05"),
        ("下周三我有空吗", "2027-01-06 2027-01-06"),
        ("1月9号我有空吗", "2027-01-09 2027-01-09"),
        ("この先二週間の予定は？", "2026-12-30 2027-01-12"),
        ("what is coming up", None),
    ],
)
def test_a_request_looks_ahead(text, expected):
    assert days(text, ahead=True) == expected
