"""Waivers, `strict` and `require`."""

import json
from pathlib import Path

import pytest
from helpers import write_trace

import mlpack
from mlpack import MlpackError

REPEAT = ("coverage.repeated", "run.parquet")


@pytest.fixture(autouse=True)
def _trace_with_a_repeat():
    write_trace("run.parquet", step=[0, 1, 2, 3], sample=[0, 0, 1, 2])


def check_with(*waivers, **options):
    entries = [{"rule": rule, "path": path, "reason": "known"} for rule, path in waivers]
    Path("waivers.yaml").write_text(json.dumps(entries))
    return mlpack.check("run.parquet", samples=10, waivers="waivers.yaml", **options)


def test_a_waiver_turns_a_failure_into_a_warning():
    (waived,) = [finding for finding in check_with(REPEAT).findings if finding.waived]
    assert waived.status == "warn"
    assert waived.waiver_reason == "known"


def test_a_waiver_matches_whole_names_and_is_noted_if_it_covers_nothing():
    assert check_with(("coverage.repeated", "un.parquet")).verdict == "fail"
    assert "covers nothing" in check_with(("coverage.repeated", "other")).notes[0]


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"require": ["coverage"]}, "pass"),
        ({"require": ["order"]}, "fail"),  # its rules are skipped
        ({"require": ["rcp"]}, "fail"),  # none of its rules applies
        ({"require": "coverage,order"}, "fail"),
        ({"strict": True}, "fail"),
    ],
)
def test_strict_and_require(options, verdict):
    assert check_with(REPEAT, **options).verdict == verdict


def test_waived_skips_do_not_fail_strict():
    report = check_with(REPEAT, ("order.*", "*"), ("batch.size", "*"), strict=True)
    assert report.verdict == "pass"


def test_a_waiver_needs_a_reason():
    Path("waivers.yaml").write_text("waivers:\n  - {rule: a, path: b}\n")
    with pytest.raises(MlpackError, match="line 2: 'reason' is a required"):
        mlpack.check("run.parquet", waivers="waivers.yaml")


def test_when_every_rule_is_skipped_nothing_was_checked():
    Path("mine.yaml").write_text(
        "rules: [{id: order.x, title: t, check: same_order,"
        " severity: fail, source: s, standing: practice}]"
    )
    with pytest.raises(MlpackError, match="nothing could be checked"):
        mlpack.check("run.parquet", rules="mine.yaml")
