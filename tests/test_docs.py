"""The manual's examples print what it shows, its links hold, and generated pages are current."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from small_tokenizers import byte_tokenizer
from tiny_chats import tiny_model

DOCS = ROOT / "docs"
SAVED_SCRIPT = re.compile(r"as `(\w+\.py)`.*?```python\n(.*?)```", re.DOTALL)
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def commands_and_outputs(page):
    for block in code_blocks(page, "console"):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield shlex.split(command), output


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def chats_and_model():
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained("model")
    tiny_model(vocab_size=len(tokenizer)).save_pretrained("model")
    turns = [
        [
            {"role": "user", "content": f"{count}?"},
            {"role": "assistant", "content": "a" * count},
        ]
        for count in range(1, 60)
    ]
    write_lines("chats.jsonl", ({"messages": messages} for messages in turns))


def texts_and_tokenizer():
    byte_tokenizer().save_pretrained("tokenizer")
    for source, longest in {"web": 40, "books": 120}.items():
        texts = (f"generated {source} {n} " * (1 + n * 7 % longest // 4) for n in range(60))
        write_lines(f"{source}.jsonl", ({"text": text} for text in texts))


def clone():
    for folder in ("fixtures", "docs"):
        os.symlink(ROOT / folder, folder)


# What each page asks its reader to have, and the exit codes of its `mlpack` commands.
PAGES = {
    "pack-bert": (clone, [0, 0]),
    "fine-tune": (chats_and_model, [0, 0, 0]),
    "pre-train": (texts_and_tokenizer, [0, 0, 0, 0, 0]),
    "any-trainer": (clone, []),
    "check-a-run": (clone, [0, 1, 0]),
    "gate-a-submission": (clone, [0, 1]),
    "review-a-round": (clone, [1]),
    "audit-packs": (clone, [1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_a_page_runs_and_prints_what_it_shows(cli, name):
    set_up, expected_codes = PAGES[name]
    set_up()
    page = (DOCS / f"{name}.md").read_text()
    for file, script in SAVED_SCRIPT.findall(page):
        Path(file).write_text(script)
    codes = []
    for (program, *arguments), shown in commands_and_outputs(page):
        if program == "mlpack":
            result = cli(*arguments)
            codes.append(result.code)
            printed = result.out
        else:
            launcher = TORCHRUN if program == "torchrun" else []
            printed = subprocess.check_output([sys.executable, *launcher, *arguments], text=True)
        in_order = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.search(in_order, " ".join(printed.split())), printed
    assert codes == expected_codes


def test_every_task_has_its_example_run():
    assert {page.stem for page in DOCS.glob("*.md")} == {*PAGES, "benchmarks"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert broken == []


def test_the_guide_for_contributors_names_real_files():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "CONTRIBUTING.md").read_text())
    folders = ("mlpack", "tests", "docs", "fixtures")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@pytest.mark.slow
def test_the_examples_on_the_api_page_run(capsys):
    introduction = (DOCS / "reference/api.md").read_text().partition("## Conventions")[0]
    names = {}
    exec("\n".join(code_blocks(introduction, "python")), names)
    assert capsys.readouterr().out == "1.99 sequences per pack; pass\n"
    assert sorted(names["first_pack"]) in ([2], [0, 1, 3])


@pytest.mark.slow
def test_the_generated_pages_are_current():
    for name, page in runpy.run_path(str(DOCS / "generate.py"))["PAGES"].items():
        assert (DOCS / "reference" / name).read_text() == page(), "Run `python docs/generate.py`."
