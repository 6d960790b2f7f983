"""The manual agrees with the repository and with the command."""

import re

import pytest
from typer.main import get_command

from samples import ROOT
from terdnet_ros.cli.app import app

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
for_each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@for_each_page
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


@for_each_page
def test_every_command_and_option_exists(page):
    for line in re.findall(r"(?:^|`)terdnet ([a-z][^`#…\n]*)", page.read_text(), re.MULTILINE):
        command, words = get_command(app), line.split()
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= {*known, "--help"}, line
