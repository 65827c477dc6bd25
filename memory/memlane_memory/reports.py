"""Receipts and their statistics, as they are shown."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

Arm: TypeAlias = Literal["memory", "held-out", "other"]
"""The two groups that ratings compare, and requests that are in neither, such as shadow ones."""


class ReceiptEntry(BaseModel):
    kind: Literal["item", "passage"]
    id: int
    text: str
    components: list[str]
    score: float = Field(description="An item's importance, or a passage's worth per token, with the best at 1.")
    messages: list[int]


class ReceiptView(BaseModel):
    id: str
    at: str
    space: str
    status: str
    arm: Arm
    tokens: int
    timings: dict[str, float]
    included: list[ReceiptEntry]
    missed: list[ReceiptEntry]
    rating: float | None


class Bucket(BaseModel):
    at: str
    requests: int
    hit_rate: float
    tokens: float
    p50_ms: float
    p95_ms: float


class Group(BaseModel):
    arm: Arm
    requests: int
    ratings: int
    mean: float | None
    margin: float | None = Field(description="Two standard errors, taking each rating as independent.")


class Statistics(BaseModel):
    buckets: list[Bucket]
    groups: list[Group]
