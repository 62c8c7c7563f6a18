import json
from pathlib import Path

import pytest
from helpers import ROOT, statuses, write_trace

import mlpack
from mlpack import MlpackError
from mlpack.checks.catalogue import CHECKS
from mlpack.report.rule_pages import page

BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.fixture
def repeating():
    return write_trace("run.parquet", step=[0, 1, 2, 3], sample=[0, 0, 1, 2])


def test_the_docs_are_those_of_the_shipped_rules():
    rules = mlpack.load_rules().rules
    assert (ROOT / "docs/rules.md").read_text() == page([rule.to_dict() for rule in rules])
    assert all(set(rule.examples) == {"pass", "fail"} and rule.remedy for rule in rules)
    assert {rule.check for rule in rules} == set(CHECKS)


def test_a_file_states_only_what_differs(repeating):
    Path("base.yaml").write_text(
        "extends: general\nrules:\n  - {id: coverage.repeated, severity: warn}\n"
    )
    Path("mine.yaml").write_text(
        "extends: base.yaml\nrules:\n  - {id: order.distinct, thresholds: {chance: 1e-3}}\n"
    )
    report = mlpack.check(repeating, samples=10, rules="mine.yaml")
    assert (statuses(report, "coverage.repeated"), report.rule_files) == ({"warn"}, ["mine.yaml"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("extends: general\nrulez: []\n", "line 2: the key 'rulez'"),
        ("extends: general\nrules:\n  - id: batch.size\n    severity: 3\n", "line 4: severity"),
        (
            "extends: general\nrules:\n  - id: batch.size\n    check: os.system\n",
            "line 4: there is no check",
        ),
        (
            "extends: general\nrules:\n  - id: batch.size\n    thresholds:\n      tolerence: 1\n",
            "line 5: .*'tolerence'",
        ),
        ("extends: general\nrules:\n  - id: batch.sighs\n", "line 3: .*overrides no rule"),
        ("version: 1\nextends: mine.yaml\n", "line 2: .*cycle"),
        ("extends: /etc/passwd\n", "line 1: there is no rule file"),
        ("title: a\ntitle: b\n", "line 2: .*repeated"),
        ("title: !!python/object/apply:os.system [x]\n", "line 1: not valid YAML"),
        ("rules: " + "[" * 5000, "nests"),
        (BOMB, "items"),
    ],
    ids=range(11),
)
def test_faults_in_a_rule_file_have_a_line(text, expected):
    Path("mine.yaml").write_text(text)
    with pytest.raises(MlpackError, match=f"^mine.yaml.*{expected}"):
        mlpack.load_rules("mine.yaml")


def test_waivers_strict_and_require(repeating):
    def verdict(*waivers, **options):
        Path("waivers.yaml").write_text(
            json.dumps([{"rule": r, "path": p, "reason": "known"} for r, p in waivers])
        )
        return mlpack.check(repeating, samples=10, waivers="waivers.yaml", **options)

    known = ("coverage.repeated", "run.parquet")
    assert verdict(("coverage.repeated", "un.parquet")).verdict == "fail"
    assert "covers nothing" in verdict(("coverage.repeated", "other")).notes[0]
    (waived,) = (finding for finding in verdict(known).findings if finding.waived)
    assert (waived.status, waived.waiver_reason) == ("warn", "known")
    assert verdict(known, require=["coverage"]).verdict == "pass"
    assert {
        verdict(known, **o).verdict
        for o in ({"strict": True}, {"require": ["order"]}, {"require": ["rcp"]})
    } == {"fail"}
    assert verdict(known, ("order.*", "*"), ("batch.size", "*"), strict=True).verdict == "pass"
    Path("waivers.yaml").write_text("waivers:\n  - {rule: a, path: b}\n")
    with pytest.raises(MlpackError, match=r"line 2.*reason"):
        mlpack.check(repeating, waivers="waivers.yaml")


def test_when_every_rule_is_skipped_nothing_was_checked(repeating):
    Path("mine.yaml").write_text(
        "rules:\n  - {id: order.x, title: t, check: same_order, severity: fail, source: s, standing: practice}"
    )
    with pytest.raises(MlpackError, match="nothing could be checked"):
        mlpack.check(repeating, rules="mine.yaml")
