"""A program written against a release keeps working. Additions pass these tests; removals fail."""

import contextlib
import json
from pathlib import Path

import pytest
import surface
from helpers import FIXTURES

import mlpack

RELEASES = sorted((FIXTURES / "surface").glob("*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


@pytest.fixture(scope="module")
def first_rules():
    """Only the first release pins the rules' checks and thresholds."""
    return json.loads(RELEASES[0].read_text())["rules"]


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("surface")):
        return surface.describe()


def broken_calls(old, new):
    """The ways in which a call that fits the `old` parameters could fail with the `new` ones."""
    by_name = {parameter["name"]: parameter for parameter in new}
    for place, parameter in enumerate(old):
        name = parameter["name"]
        if name not in by_name:
            yield f"{name} is gone"
            continue
        now = by_name[name]
        keeps_place = now["kind"] in POSITIONAL and new.index(now) == place
        if parameter["kind"] in POSITIONAL and not keeps_place:
            yield f"{name} has lost its position"
        if "default" in parameter and now.get("default") != parameter["default"]:
            yield f"{name} has another default"
    old_names = {parameter["name"] for parameter in old}
    for parameter in new:
        is_optional = "default" in parameter or parameter["kind"] in VARIADIC
        if parameter["name"] not in old_names and not is_optional:
            yield f"{parameter['name']} is new and required"


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, *, c=2, d=3: None, []),
        (lambda a, b=1: None, ["c is gone"]),
        (lambda a, *, b=1, c=2: None, ["b has lost its position"]),
        (lambda a, b=0, *, c=2: None, ["b has another default"]),
        (lambda a, b=1, *, c=2, d: None, ["d is new and required"]),
    ],
)
def test_the_comparison_tells_additions_from_breaks(changed, expected):
    old = surface.parameters(lambda a, b=1, *, c=2: None)
    assert list(broken_calls(old, surface.parameters(changed))) == expected


def test_released_calls_still_fit(released, current):
    assert set(released["signatures"]) <= set(current["signatures"])
    faults = [
        f"{name}: {fault}"
        for name, old in released["signatures"].items()
        for fault in broken_calls(old, current["signatures"][name])
    ]
    assert faults == []


@pytest.mark.parametrize("kind", ["attributes", "json_keys", "rule_ids"])
def test_released_names_are_still_there(released, current, kind):
    missing = {
        name: sorted(
            key for key in set(names) - set(current[kind][name]) if "thresholds." not in key
        )
        for name, names in released.get(kind, {}).items()
    }
    assert {name: names for name, names in missing.items() if names} == {}


def test_released_command_lines_still_parse(released, current):
    for command, old_flags in released["commands"].items():
        flags = current["commands"][command]
        assert set(old_flags) <= set(flags), command
        for flag, facts in flags.items():
            old = old_flags.get(flag, facts | {"required": False})
            assert facts["takes_value"] == old["takes_value"], (command, flag)
            assert facts["repeatable"] >= old["repeatable"], (command, flag)
            assert facts["required"] <= old["required"], (command, flag)


@pytest.mark.parametrize("name", surface.RULE_FILES)
def test_a_rule_file_can_override_every_released_rule_and_threshold(first_rules, name):
    old_rules = first_rules[name]
    stated = [{"id": key, "thresholds": rule["thresholds"]} for key, rule in old_rules.items()]
    Path("mine.yaml").write_text(json.dumps({"extends": name, "rules": stated}))
    loaded = mlpack.load_rules("mine.yaml")
    rules = {rule.id: rule for rule in loaded.rules}
    for key, old in old_rules.items():
        assert rules[key].check == old["check"]
        for threshold, value in old["thresholds"].items():
            is_retired = any(f"threshold {threshold} of {key} " in note for note in loaded.notes)
            assert is_retired or rules[key].thresholds[threshold] == value


def test_a_rule_file_of_its_own_runs_with_only_the_released_thresholds(first_rules):
    """Such a file extends nothing, so a threshold that was added later needs a default."""
    wording = {"title": "Mine", "severity": "fail", "source": "mine", "standing": "practice"}
    old_rules = first_rules["mlperf-training"]
    unwanted = {"order.fixed", "log.packing"}  # these are for other benchmarks than BERT
    stated = [
        {"id": key, "enabled": key not in unwanted, **wording, **rule}
        for key, rule in old_rules.items()
    ]
    Path("mine.yaml").write_text(json.dumps({"version": 1, "rules": stated}))
    assert mlpack.check(FIXTURES / "passing", samples=1280, rules="mine.yaml").verdict == "pass"
    assert mlpack.check(FIXTURES / "failing", samples=1280, rules="mine.yaml").verdict == "fail"
    assert mlpack.audit(FIXTURES / "audit/sound", rules="mine.yaml").verdict == "pass"
    assert mlpack.audit(FIXTURES / "audit/damaged", rules="mine.yaml").verdict == "fail"
