"""The manual's commands run, and the pages that come from the code are current."""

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

DOCS = ROOT / "docs"
SAVED_SCRIPT = re.compile(r"as `(\w+\.py)`.*?```python\n(.*?)```", re.DOTALL)


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def commands_and_outputs(page):
    for block in code_blocks(page, "console"):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield shlex.split(command), output


def wording(text):
    """Without the numbers, which may change with a library's version, or the alignment."""
    return " ".join(re.sub(r"\b[0-9][0-9,]*(\.[0-9]+)?", "#", text).split())


@pytest.mark.slow
def test_the_tutorial_runs_as_it_says(cli):
    page = (DOCS / "tutorial.md").read_text()
    for name, script in SAVED_SCRIPT.findall(page):
        Path(name).write_text(script)
    exit_codes = []
    for (program, *arguments), shown in commands_and_outputs(page):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
            continue
        result = cli(*arguments)
        exit_codes.append((arguments[0], result.code))
        in_order = ".*".join(re.escape(wording(part)) for part in shown.split("..."))
        assert re.search(in_order, wording(result.out)), result.out
    assert exit_codes == [
        ("plan", 0),
        ("pack", 0),
        ("audit", 0),
        ("check", 1),
        ("rules", 0),
        ("check", 0),
    ]
    assert "<svg" in Path("report.html").read_text()


@pytest.mark.slow
def test_the_page_on_pretraining_runs(cli):
    page = (DOCS / "pretraining.md").read_text()
    name, script = SAVED_SCRIPT.search(page).groups()
    Path(name).write_text(script)
    byte_tokenizer().save_pretrained("tokenizer")
    for source, longest in {"web": 40, "books": 120}.items():
        texts = [
            f"generated {source} {number} " * (1 + number * 7 % longest // 4)
            for number in range(60)
        ]
        Path(f"{source}.jsonl").write_text(
            "".join(json.dumps({"text": text}) + "\n" for text in texts)
        )
    for (program, *arguments), _ in commands_and_outputs(page):
        if program == "torchrun":
            launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            subprocess.run([sys.executable, *launch, *arguments], check=True, env=environment)
        elif arguments[0] != "check":
            assert cli(*arguments).code == 0
    findings = json.loads(cli(*arguments, "--json").out)["findings"]
    assert {each["status"] for each in findings} == {"pass", "skip"}
    assert {each["status"] for each in findings if each["rule"] == "coverage.repeated"} == {"pass"}
    assert json.loads(Path("saved/loader.json").read_text())["step"] == 20


@pytest.mark.slow
def test_the_examples_on_the_api_page_run(capsys):
    introduction = (DOCS / "api.md").read_text().partition("## Conventions")[0]
    names = {}
    exec("\n".join(code_blocks(introduction, "python")), names)
    assert capsys.readouterr().out == "1.99 sequences per pack; pass\n"
    assert sorted(names["first_pack"]) in ([2], [0, 1, 3])


@pytest.mark.slow
def test_the_api_page_has_the_signatures_of_the_code():
    generated = runpy.run_path(str(DOCS / "generate.py"))["api_page"]()
    assert (DOCS / "api.md").read_text() == generated, "Run `python docs/generate.py`."
