"""Adds up a period's costs by day, by model and by user, and puts prices on them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from memlane_memory.store import costs, usage
from memlane_memory.store.costs import Spent
from memlane_memory.text.dates import DAY, local_day
from memlane_memory.values.operations import Cost, Costs, Price

_UNKNOWN = ""
"""Stands for the model of a cost that was recorded without one."""


def costs_of(
    connection: Connection, tenant: str | None, user: str | None, now: float, days: int, prices: Mapping[str, Price]
) -> Costs:
    """Returns the costs of so many days up to today. One user's are not known by model, and so have no price."""
    today = costs.day_of(now)
    period = range(today - days + 1, today + 1)
    if user:
        of_user = usage.of_user(connection, tenant, user, period.start)
        stored = {(day, _UNKNOWN): spent for day, spent in of_user.items()}
    else:
        stored = costs.since(connection, tenant, period.start)

    by_day: dict[int, dict[str, Spent]] = defaultdict(dict)
    by_model: dict[str, Spent] = defaultdict(Spent)
    for (day, model), spent in stored.items():
        by_day[day][model] = spent
        by_model[model] += spent

    def each_model(spent_by_model: Mapping[str, Spent]) -> list[Cost]:
        models = [] if user else sorted(spent_by_model)
        return [_cost({model: spent_by_model[model]}, prices, model=model) for model in models]

    top_users = usage.top_users(connection, tenant, user, period.start)
    return Costs(
        by_day=[_cost(by_day[day], prices, day=str(local_day(day * DAY, 0))) for day in period],
        by_user=[_cost({_UNKNOWN: spent}, {}, tenant=whose[0], user=whose[1]) for whose, spent in top_users.items()],
        by_model=each_model(by_model),
        today_by_model=each_model(by_day[today]),
    )


def _cost(
    by_model: Mapping[str, Spent],
    prices: Mapping[str, Price],
    *,
    day: str | None = None,
    tenant: str | None = None,
    user: str | None = None,
    model: str | None = None,
) -> Cost:
    total = sum(by_model.values(), Spent())
    priced = [(spent, prices[name]) for name, spent in by_model.items() if name in prices]
    return Cost(
        day=day,
        tenant=tenant,
        user=user,
        model=model,
        extraction_calls=total.calls,
        estimated_calls=total.estimated_calls,
        extraction_tokens=total.tokens,
        injected_tokens=total.injected_tokens,
        replayed_tokens=total.replayed_tokens,
        saved_tokens=total.saved_tokens,
        extraction_dollars=_dollars(_of_extraction(spent, price) for spent, price in priced),
        block_dollars=_dollars(_of_blocks(spent, price) for spent, price in priced),
    )


def _of_extraction(spent: Spent, price: Price) -> float:
    fresh_tokens = spent.input_tokens - spent.cached_tokens
    return fresh_tokens * price.input + spent.cached_tokens * price.cached_input + spent.output_tokens * price.output


def _of_blocks(spent: Spent, price: Price) -> float:
    return (spent.injected_tokens + spent.replayed_tokens) * price.input


def _dollars(amounts: Iterable[float]) -> float | None:
    listed = list(amounts)
    return round(sum(listed), 8) if listed else None
