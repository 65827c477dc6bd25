"""`memlane doctor`: tries each part that the settings name, and says what to do about each that fails."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

import httpx

from memlane_config import Settings, SettingsError, load_settings
from memlane_config.values import revealed
from memlane_memory import MemlaneError
from memlane_memory.for_proxy.models import try_chroma, try_embedder, try_extraction
from memlane_memory.for_proxy.store import Store
from memlane_proxy.auth.caller import OPERATOR, Caller
from memlane_proxy.cli.connection import running_server
from memlane_proxy.cli.terminal import print_json, print_table
from memlane_proxy.providers.embedders import load_embedder
from memlane_proxy.providers.extractor import Extractors
from memlane_proxy.providers.router import Router
from memlane_proxy.providers.upstream import Upstream

_UNNAMED = ("no-user", "placeholder", "invalid-user", "unchecked-token", "invalid-token")


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    found: str
    remedy: str = ""


class _Doctor:
    """Each check returns what it found, or raises MemlaneError."""

    def __init__(self, settings: Settings, model: str | None) -> None:
        self._settings, self._model, self._router, self._upstream = (
            settings,
            model,
            Router(settings),
            Upstream(settings),
        )
        self._caller = Caller(provider_key=os.environ.get("OPENAI_API_KEY"))

    async def checks(self) -> list[Check]:
        steps: list[tuple[str, Callable[[], Awaitable[str]], str]] = [
            (
                "database",
                self._database,
                "Check MEMLANE_DATA_DIR or _DATABASE_URL, free space and the master key. /ui retries failed jobs.",
            ),
            ("embedder", self._embedder, "Point HF_ENDPOINT at a mirror, or MEMLANE_EMBEDDER at a folder."),
            (
                "upstream",
                self._provider,
                "Check MEMLANE_UPSTREAM_URL, which ends in /v1, and MEMLANE_UPSTREAM_KEY or OPENAI_API_KEY.",
            ),
            ("users", self._users, "Have the app send X-Memory-User, or set MEMLANE_DEFAULT_USER."),
            (
                "extraction",
                self._extraction,
                "Set MEMLANE_EXTRACTION_MODEL to a stronger model that the upstream has, or MEMLANE_EXTRACTION=off.",
            ),
        ]
        if self._settings.extraction == "on":
            steps.append(
                ("caps", self._caps, "Raise MEMLANE_EXTRACTION_DAILY_TOKENS or _DAILY_TOKENS_PER_USER, and restart.")
            )
        if self._settings.chroma_url:
            steps.append(("chroma", self._chroma, "Check MEMLANE_CHROMA_URL. Search is exact meanwhile."))
        checks = []
        async with self._upstream:
            for name, check, remedy in steps:
                try:
                    checks.append(Check(name, True, await check()))
                except (MemlaneError, SettingsError) as error:
                    checks.append(Check(name, False, str(error), remedy))
                except (httpx.HTTPError, TimeoutError) as error:
                    checks.append(Check(name, False, f"No answer: {type(error).__name__}.", remedy))
        return checks

    def _store(self) -> Store:
        settings = self._settings
        return Store(settings.data_dir, revealed(settings.database_url), master_keys=settings.master_keys)

    async def _caps(self) -> str:
        overall = self._settings.extraction_daily_tokens
        with self._store() as store:
            caps = await store.caps(overall, self._settings.extraction_daily_tokens_per_user)
        spent = f"{caps.tokens:,} of {overall:,} tokens are spent today."
        if caps.reached or caps.users_at_cap:
            which = (
                "The global daily cap is reached" if caps.reached else f"Users at their daily cap: {caps.users_at_cap}"
            )
            raise MemlaneError(f"{which}, so turns wait for tomorrow to be distilled. {spent}")
        return spent

    async def _database(self) -> str:
        with self._store() as store:
            await store.check_master_key()
            lanes = await store.queue_depths()
        if failed := sum(lane.failed for lane in lanes):
            raise MemlaneError(f"{failed} jobs have failed.")
        return f"{store.name}; {sum(lane.waiting for lane in lanes)} jobs wait."

    async def _chroma(self) -> str:
        await try_chroma(str(self._settings.chroma_url))
        return "The server answers."

    async def _embedder(self) -> str:
        if self._settings.embedder == "none":
            return "Off: recall rests on clue words."
        if not (embedder := await load_embedder(self._settings, self._upstream, None)):
            raise MemlaneError(f"{self._settings.embedder} cannot be downloaded.")
        return f"{self._settings.embedder}, {await try_embedder(embedder)} dimensions."

    async def _provider(self) -> str:
        to = self._router.default(self._caller)
        async with httpx.AsyncClient(timeout=15) as http:
            response = await http.get(
                f"{to.url}/models", headers={"Authorization": f"Bearer {to.key}"} if to.key else {}
            )
        if response.status_code == 401 and not to.key:
            return f"{to.url} answers, and wants a key. Callers must send their own."
        if not response.is_success:
            raise MemlaneError(f"{to.url}/models answered {response.status_code}.")
        return f"{to.url} answers."

    async def _users(self) -> str:
        address, key = await running_server(self._settings, OPERATOR)
        if address is None:
            return "Not checked: no server is running on a SQLite store here."
        async with httpx.AsyncClient(timeout=15) as http:
            response = await http.get(f"{address}/memory/statistics", headers={"X-Memory-Key": key})
        skipped = response.raise_for_status().json()["skipped"]
        if unnamed := ", ".join(f"{skipped[reason]} {reason}" for reason in _UNNAMED if reason in skipped):
            raise MemlaneError(f"Chats got no memory for want of a user: {unnamed}.")
        return "No chat has lacked a user since the server started."

    async def _extraction(self) -> str:
        extractors = Extractors(self._settings, self._router, self._upstream)
        if not (model := extractors.for_request(self._model, self._caller)):
            return "Off." if self._settings.extraction == "off" else "Not checked: name a model with --model."
        async with extractors, asyncio.timeout(self._settings.extraction_timeout):
            kept = await try_extraction(model, model.to.model)
        return f"{model.to.model} found: {' '.join(kept)}"


def examine(model: str | None, as_json: bool) -> None:
    try:
        checks = [Check("settings", True, "Valid."), *asyncio.run(_Doctor(load_settings(), model).checks())]
    except SettingsError as error:
        checks = [Check("settings", False, str(error), "Correct it in the environment, .env or the TOML file.")]
    if as_json:
        print_json(list(map(asdict, checks)))
    else:
        rows = ((each.name, "ok" if each.ok else "FAILED", f"{each.found} {each.remedy}") for each in checks)
        print_table(("check", "", ""), rows, "")
    sys.exit(not all(each.ok for each in checks))
