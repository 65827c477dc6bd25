"""Models' list prices, from the table that litellm ships. It is read as a file, since importing litellm is slow."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import orjson

from memlane_memory import Price

_TABLE = "litellm/model_prices_and_context_window_backup.json"


@cache
def known_prices() -> Mapping[str, Price]:
    """Returns each chat model's price, by its name with and without its provider's."""
    table = orjson.loads(Path(str(distribution("litellm").locate_file(_TABLE))).read_bytes())
    prices = {}
    for name, entry in table.items():
        if entry.get("mode") in ("chat", "responses") and "input_cost_per_token" in entry:
            input_price = entry["input_cost_per_token"]
            cached_price = entry.get("cache_read_input_token_cost") or input_price
            price = Price(input_price, cached_price, entry.get("output_cost_per_token", 0))
            provider = entry["litellm_provider"]
            prices[name] = price
            prices.setdefault(f"{provider}/{name.removeprefix(f'{provider}/')}", price)
    return prices
