import json
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import ROOT, statuses, write_trace

import mlpack
from mlpack import MlpackError
from mlpack.checks.engine.catalogue import CHECKS
from mlpack.checks.engine.registry import check
from mlpack.checks.engine.rule_files import Scope
from mlpack.checks.engine.yaml_files import SHIPPED, load_document, load_shipped
from mlpack.report.rule_pages import page

ONE_RULE = "extends: general\nrules:\n  - id: batch.size\n"


def load_own_rule(**fields):
    """One rule, from a file that extends no other."""
    rule = {
        "id": "order.x",
        "title": "t",
        "severity": "fail",
        "source": "s",
        "standing": "practice",
    }
    Path("mine.yaml").write_text(json.dumps({"rules": [rule | fields]}))
    return mlpack.load_rules("mine.yaml").rules[0]


def billion_laughs():
    lines = ["a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]"]
    for inner, outer in pairwise("abcdefghi"):
        aliases = ", ".join([f"*{inner}"] * 9)
        lines.append(f"{outer}: &{outer} [{aliases}]")
    return "\n".join(lines)


def test_the_docs_are_those_of_the_shipped_rules():
    rules = [rule.to_dict() for rule in mlpack.load_rules().rules]
    assert (ROOT / "docs/reference/rules.md").read_text() == page(rules)


def test_every_check_has_a_shipped_rule_with_examples_and_a_remedy():
    rules = mlpack.load_rules().rules
    assert {rule.check for rule in rules} == set(CHECKS)
    for rule in rules:
        assert set(rule.examples) == {"pass", "fail"}, rule.id
        assert rule.remedy, rule.id


def test_changing_loaded_rules_does_not_change_the_shipped_ones():
    mlpack.load_rules().rules[0].thresholds.clear()
    assert mlpack.load_rules().rules[0].thresholds


def test_two_checks_cannot_share_a_name():
    with pytest.raises(ValueError, match="two checks are named 'score'"):
        check("score")(lambda results: iter(()))


def test_a_file_states_only_what_differs():
    write_trace("run.parquet", step=[0, 1, 2, 3], sample=[0, 0, 1, 2])
    Path("base.yaml").write_text(
        "extends: general\nrules:\n  - {id: coverage.repeated, severity: warn}\n"
    )
    Path("mine.yaml").write_text(
        "extends: base.yaml\nrules:\n  - {id: order.distinct, thresholds: {chance: 1e-3}}\n"
    )
    report = mlpack.check("run.parquet", samples=10, rules="mine.yaml")
    assert statuses(report, "coverage.repeated") == {"warn"}
    assert report.rule_files == ["mine.yaml"]


def test_a_threshold_that_is_left_out_has_the_shipped_value():
    shipped = {rule.id: rule for rule in mlpack.load_rules().rules}["order.overlap"]
    own = load_own_rule(check="different_samples", thresholds={"excess": 0.2})
    assert own.thresholds == shipped.thresholds | {"excess": 0.2}


@pytest.mark.parametrize(
    ("applies", "scope", "expected"),
    [
        ({"benchmarks": ["BERT"]}, Scope("bert"), True),
        ({"benchmarks": ["bert"]}, Scope(), False),
        ({"except_benchmarks": ["DLRMv2"]}, Scope("dlrm_dcnv2"), False),
        ({"divisions": ["open"]}, Scope(), False),
        ({"rounds": {"from": "v4.1", "to": 5}}, Scope(round="5.0.0"), True),
        ({"rounds": {"from": "v4.1", "to": 5}}, Scope(round="5.1.0"), False),
        ({"rounds": {"from": "v4.1", "to": 5}}, Scope(round="4.0.0"), False),
        ({"rounds": {"from": "v4.1", "to": 5}}, Scope(), True),
    ],
)
def test_where_a_rule_applies(applies, scope, expected):
    assert load_own_rule(check="same_order", applies=applies).applies_to(scope) == expected


FAULTS = {
    "empty": ("", "line 1: it is empty"),
    "unknown key": ("extends: general\nrulez: []\n", "line 2: the key 'rulez'"),
    "wrong type": (ONE_RULE + "    severity: 3\n", "line 4: severity"),
    "unknown check": (ONE_RULE + "    check: os.system\n", "line 4: there is no check"),
    "unknown threshold": (
        ONE_RULE + "    thresholds:\n      tolerence: 1\n",
        "line 5: .*'tolerence'",
    ),
    "not a number": (ONE_RULE + "    thresholds: {tolerance: .nan}\n", "line 4: .*not finite"),
    "unknown id": (
        "extends: general\nrules:\n  - id: batch.sighs\n",
        "line 3: .*overrides no rule",
    ),
    "cycle": ("version: 1\nextends: mine.yaml\n", "line 2: .*cycle"),
    "not a rule file": ("extends: notes.txt\n", "line 1: there is no rule file"),
    "repeated key": ("title: a\ntitle: b\n", "line 2: .*repeated"),
    "code": ("title: !!python/object/apply:os.system [x]\n", "line 1: not valid YAML"),
    "too deep": ("rules: " + "[" * 5000, "nests"),
    "too many aliases": (billion_laughs(), "items"),
}


@pytest.mark.parametrize(("text", "expected"), FAULTS.values(), ids=FAULTS)
def test_faults_in_a_rule_file_have_a_line(text, expected):
    Path("notes.txt").write_text("title: This is YAML, but is not named so.")
    Path("mine.yaml").write_text(text)
    with pytest.raises(MlpackError, match=f"^mine.yaml.*{expected}"):
        mlpack.load_rules("mine.yaml")


@pytest.mark.parametrize("name", ["general", "mlperf-training", "mlperf-bert-closed"])
def test_a_shipped_file_meets_the_schema_and_reads_as_a_users_would(name):
    path = SHIPPED / f"{name}.yaml"
    assert load_shipped(path).content == load_document(path, "rules.schema.json").content
