"""The commands, options and Python imports that the docs and examples show exist."""

import itertools
import re
from pathlib import Path

import pytest

from ringsight.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTION = r"(?<![\w-])--?[a-z][\w-]*"
# At the start of a code line or a code span, or after `python -m`, a folder or a variable.
COMMAND = re.compile(r"(?:^ *|-m |bin/|=\S+ )ringsight ([a-z][^#]*)")


def command_lines(text):
    """Yields what follows `ringsight` in the code blocks and code spans of Markdown."""
    text = re.sub(r"\\\n|\n {8,}(?=\[)", " ", text)  # continued lines, and a synopsis's
    fenced = re.findall(r"^```(?:sh|bash|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    code = [
        *"".join(fenced).splitlines(),
        *re.findall(r"^ {4}.*", text, re.MULTILINE),
        *re.findall(r"`(ringsight\s[^`]*)`", text),
    ]
    for line in code:
        if found := COMMAND.search(" ".join(line.split())):
            yield found[1].partition(" | ")[0]


@pytest.fixture
def unknown_in(capsys):
    """Lists the command or the options of a command line that `--help` does not know."""

    def options_of(command):
        with pytest.raises(SystemExit) as stopped:
            main([*command, "--help"])
        # Only an entry's first column counts: its description may name another command's option.
        entries = re.findall(r"^  (-\S+(?: \S+)*)", capsys.readouterr().out, re.MULTILINE)
        return None if stopped.value.code else re.findall(OPTION, " ".join(entries))

    def unknown(line):
        words = itertools.takewhile(re.compile(r"[a-z][a-z|-]*").fullmatch, line.split()[:2])
        found = []
        for command in itertools.product(*(word.split("|") for word in words)):
            known = options_of(command)
            if known is None:
                found.append(" ".join(command))
            else:
                found += [option for option in re.findall(OPTION, line) if option not in known]
        return found

    return unknown


def test_the_docs_show_only_real_commands_and_options(unknown_in):
    lines = {(page.name, line) for page in PAGES for line in command_lines(page.read_text())}
    assert len(lines) > 60
    assert [(page, line, names) for page, line in lines if (names := unknown_in(line))] == []


def test_a_wrong_command_or_option_is_noticed(unknown_in):
    page = (
        "Use `ringsight fly` or `ringsight train detector|tracker`.\n\n"
        "    ringsight replay a.mp4 --lens a.yaml \\\n        --lense b.yaml  # --comment\n"
    )
    found = [name for line in command_lines(page) for name in unknown_in(line)]
    assert sorted(found) == ["--lense", "fly", "train tracker"]


def test_the_imports_in_the_docs_and_examples_resolve():
    statement = re.compile(
        r"^ *(import ringsight.*|from ringsight\S* import (?:\([^)]*\)|.*))", re.MULTILINE
    )
    files = [*PAGES, *ROOT.glob("examples/*.py")]
    imports = {found for path in files for found in statement.findall(path.read_text())}
    assert len(imports) >= 9
    for line in imports:
        exec(line, {})
