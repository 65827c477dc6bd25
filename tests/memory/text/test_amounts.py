"""Amounts in any notation, and the names of lists and units."""

import pytest

from memlane_memory.text.amounts import implies, read_amount, states, with_amount, written
from memlane_memory.text.names import is_of_tasks, name_key, unit_key


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("paid 940", 940),
        ("1.500,00 €", 1500),
        ("$1,500.25", 1500.25),
        ("1 500,50", 1500.5),
        ("CHF 1'500", 1500),
        ("12k", 12_000),
        ("1.2k", 1200),
        ("18 mil", 18_000),
        ("3,5 тыс", 3500),
        ("2,45,250", 245_250),
        ("2.5 lakh", 250_000),
        ("两万六", 26_000),
        ("花了一千零五块", 1005),
        ("3万5千円", 35_000),
        ("1.5万", 15_000),
        ("3만 5천원", 35_000),
        ("１２００円", 1200),
        ("٩٤٠ ريال", 940),
        ("12€50", 12.5),
        ("90 cent", 0.9),
        ("got 168 back", -168),
    ],
)
def test_an_amount_is_found_in_its_notation(text, amount):
    assert states(text, amount)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("paid 940", 94), ("paid 940", 9400), ("12 km", 12_000), ("12.50", 1250), ("两万六", 20_006), ("the tiler", 1)],
)
def test_another_amount_is_not(text, amount):
    assert not states(text, amount)


@pytest.mark.parametrize(
    ("text", "amount", "implied"),
    [
        ("it came to forty quid", 40, True),
        ("two grand for the roof", 2000, True),
        ("cortado three fifty", 3.5, True),
        ("le pagué mil quinientos al plomero", 1500, True),
        ("заплатила пятьсот за доставку", 500, True),
        ("me salió 85 lucas", 85_000, True),
        ("paid 940 euros", 940_000, False),
        ("paid 940 for tiles", 940_000, False),
        ("it was two hundred", 900, False),
        ("it was a hundred and twenty", 120, True),
        ("had a phone call with the plumber and paid him", 100, False),
        ("3 tickets at 12 each", 36, True),
        ("3 tickets at 12 each", 48, False),
        ("I paid the tiler today", 940, False),
    ],
)
def test_an_amount_may_be_in_words_or_a_product(text, amount, implied):
    assert implies(text, amount, text) is implied


@pytest.mark.parametrize(
    ("value", "amount"),
    [
        (940, 940),
        ("940", 940),
        ("-1,500.50", -1500.5),
        (0, None),
        (True, None),
        ("a lot", None),
        (1e99, None),
        ([1], None),
    ],
)
def test_a_models_amount_is_read(value, amount):
    assert read_amount(value, 10**15) == amount


def test_amounts_are_written_in_plain_digits():
    assert [written(each) for each in (1500.0, 3.5, 0.125, 1e12)] == ["1500", "3.50", "0.125", "1000000000000"]
    assert with_amount("Paid 1,940 euros on 3 May.", 1940, 1490, "Paid 1,940 euros") == "Paid 1490 euros on 3 May."


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("to-do", "To Do list"),
        ("to-do", "todo"),
        ("to-do", "tasks"),
        ("kitchen spending", "Kitchen costs"),
        ("kitchen spending", "spending on the kitchen"),
        ("migraines", "migraine"),
        ("points for the speech", "speech points"),
        ("装修花费", "装修开销"),
        ("gastos de la boda", "gastos boda"),
    ],
)
def test_two_names_are_of_one_list(first, second):
    assert name_key(first) == name_key(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("kitchen spending", "bathroom spending"),
        ("books read", "books to read"),
        ("income", "expenses"),
        ("to-do", "work to-do"),
        ("trip 2025", "trip 2026"),
        ("gifts for Eli", "gifts from Eli"),
        ("Tom owes Ann", "Ann owes Tom"),
        ("flat A costs", "flat costs"),
        ("C++ books", "C# books"),
        ("🎁", "🛒"),
    ],
)
def test_two_names_are_of_two_lists(first, second):
    assert name_key(first) != name_key(second)


def test_units_and_lists_of_tasks_are_known_by_any_spelling():
    assert unit_key("€") == unit_key("euros") == unit_key("EUR") != unit_key("USD")
    assert unit_key("Steps") == unit_key("step")
    assert is_of_tasks("work to-do") and is_of_tasks("待办") and not is_of_tasks("todos los pedidos")
