"""Formats the log as text or as JSON. A line written while a request is served has that request's id."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        request = request_id.get()
        message = super().format(record)
        if self._as_json:
            return json.dumps(
                {"time": moment.isoformat(), "level": record.levelname.lower(), "request": request, "message": message}
            )

        request_tag = f"[{request}] " if request else ""
        return f"{moment.astimezone():%Y-%m-%d %H:%M:%S} {record.levelname} {request_tag}{message}"


def configure(level: str = "warning", log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(log_format == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("memlane").setLevel(level.upper())
