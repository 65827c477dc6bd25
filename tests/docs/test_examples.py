"""The docs' Python and curl examples run as they stand, against a scripted provider."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from memlane_config import load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(re.findall(r"(?s)```(python|bash)\n(.*?)```", page.read_text()))
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs_and_uses_memory(proxy, upstream, tmp_path, language, code):
    proxy.tell("My dog is called Miso.")
    command = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
    env = os.environ | {"OPENAI_API_KEY": "any", "ANTHROPIC_API_KEY": "any", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    ended = subprocess.run(
        [*command, code.replace("http://127.0.0.1:8484", proxy.url)],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert re.search("Miso|花生|tent|window", upstream.last.block + ended.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or re.search(f"(?im)^#+ {anchor.replace('-', ' ')}$", target.read_text()), anchor


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.toml")), ids=lambda path: path.stem)
def test_an_example_of_configuration_loads(path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in {"MEMLANE_CONFIG": str(path), "ANTHROPIC_API_KEY": "any", "GEMINI_API_KEY": "any"}.items():
        monkeypatch.setenv(name, value)
    assert load_settings().model_fields_set
