"""The manual's links lead somewhere, and its examples are accepted by the real program."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel

from loopguard.admin.routes import ROUTES
from loopguard.cli import app
from loopguard.config import Settings
from loopguard.config.files import load_file
from loopguard.runner.workflow import Workflow
from loopguard.sinks.prometheus import PrometheusSink
from tests.support import loopguard

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(*languages):
    fence = re.compile(rf"^ *```(?:{'|'.join(languages)})\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
    return [(page.name, block) for page in PAGES for block in fence.findall(page.read_text())]


def commands():
    for page, block in blocks("sh", "console", "bash"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.match(r"\s*(?:\$ )?(?:\w+=\S+ )*loopguard ([^|>&]*)", line):
                yield page, found[1].strip()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def keys(annotation):
    """The names of a model's fields, and of the fields of every model within it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys(field.annotation)
    for argument in get_args(annotation):
        yield from keys(argument)


def words_in_code(*pages):
    """Every word that these pages set as code, in a span or a block."""
    text = "".join(page.read_text() for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`.*?`", text, re.DOTALL))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme]


def test_every_setting_is_documented():
    manual = (ROOT / "docs/configuration.md").read_text()
    assert not [name for name in Settings.model_fields if not re.search(rf"`\[*{name}\b", manual)]


@pytest.mark.parametrize("model", [Settings, Workflow])
def test_every_key_inside_a_table_is_documented(model):
    assert not set(keys(model)) - words_in_code(*PAGES)


def test_every_admin_route_and_counter_is_documented():
    names = {part for route in ROUTES for part in route.path.split("/")[1:] if "{" not in part}
    for metric in PrometheusSink().registry.collect():
        suffix = "_total" if metric.type == "counter" else ""
        names.add(metric.name.removeprefix("loopguard_") + suffix)
    assert not names - words_in_code(ROOT / "docs/api.md")


@pytest.mark.parametrize(("page", "text"), blocks("toml"), ids=lambda value: value[:24])
def test_config_examples_load(page, text, tmp_path):
    (path := tmp_path / "example.toml").write_text(text)
    is_workflow = isinstance(tomllib.loads(text).get("phases"), list)
    assert load_file(Workflow if is_workflow else Settings, path).model_fields_set


@pytest.mark.parametrize(("page", "line"), list(commands()), ids=lambda value: value[:40])
def test_commands_are_spelt_as_the_program_takes_them(page, line):
    command, words = typer.main.get_command(app), shlex.split(line, comments=True)
    while words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    assert command.name in line
    context = command.make_context(command.name, words)  # raises on what it would refuse
    assert context.params or not words


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    printed = loopguard("demo", folder=tmp_path).stdout
    [shown] = [block for page, block in blocks("text") if page == "README.md"]
    assert shown in printed
