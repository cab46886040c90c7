"""Runs each page's `sh` blocks, and its `python` blocks together at the last one, with no network connection.

Commands that need hardware, or that serve until stopped, stand in `console` blocks; those are only parsed.
`tests/bench/test_commands.py` runs the benchmarks that the pages name.
"""

import re
import shlex

import pytest
import typer

from support.examples import PAGES, blocks
from tapedge.cli.main import build_app

QUICKER = {
    "train": "--steps 40 --folds 1",
    "bench": "--taps 20 --budget-ms 1e6",
}


def commands(page, language):
    return commands_in(blocks(page, language))


def commands_in(texts):
    lines = "".join(texts).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tapedge ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "sh") or blocks(page, "python")])
def test_the_examples_work_offline(page, examples, offline_python):
    def run(texts):
        for words in commands_in(texts):
            slow = words[0] == "bench" or ("--arch" in words and not words[-1].endswith(".npz"))
            offline_python(["-m", "tapedge", *words, *QUICKER.get(words[0], "").split() * slow], examples)

    shell = blocks(page, "sh")
    earlier = PAGES[page].read_text().rpartition("```python\n")[0].count("\n```sh\n")
    run(shell[:earlier])
    offline_python(["-c", "\n".join(blocks(page, "python"))], examples)
    run(shell[earlier:])


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "console")])
def test_the_commands_for_hardware_parse(page):
    for name, *words in commands(page, "console"):
        command = typer.main.get_command(build_app(name)).commands[name]
        assert command.make_context(name, words).args == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_a_page_names_exist(page):
    sources = [path.as_posix() for path in PAGES["README.md"].parent.glob("[!.]*/**/*.*")]
    for name in re.findall(r"`([\w/]+\.(?:py|sql))`", PAGES[page].read_text()):
        assert any(source.endswith(f"/{name}") for source in sources), name
