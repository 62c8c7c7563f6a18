"""What an official rule requires is said in words."""

import re

import pytest
from helpers import event

from mlpack.checks.submission.logs.run import read_run
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.requirements import UNKNOWN_REQUIREMENT, in_words
from mlpack.checks.submission.official.rule_files import fresh_state, rule_file

ROUNDS = [name for name in mlperf.rulesets() + mlperf.rulesets(hpc=True) if name >= "0.7"]


def checks_of(ruleset):
    folder = mlperf.folder(ruleset)
    for path in mlperf._listed("compliance_checker", "*.yaml").values():
        if path.parent.name != folder:
            continue
        rules = rule_file(f"{folder}/{path.name}")
        state = fresh_state(enqueue=print)
        for snippet in rules.begin:
            snippet.run(state, {"loglines": []})
        state["s"] |= dict.fromkeys(["global_batch_size", "opt_learning_rate_warmup_steps"], 64)
        for rule in rules.keys.values():
            for check in rule.checks + rule.first_checks + rule.targets:
                yield check, state


@pytest.mark.parametrize("ruleset", ROUNDS)
def test_every_check_of_a_round_has_words(ruleset):
    checks = [each for each in checks_of(ruleset) if "first_init_start" not in each[0].text]
    assert len(checks) > 30
    for check, state in checks:
        words = in_words(check, state)
        assert words != UNKNOWN_REQUIREMENT, check.text
        assert not re.search(r"[=<>*/]|\w[\[(]|\b(True|False|None)\b", words), words


@pytest.mark.parametrize(
    ("ruleset", "benchmark", "key", "value", "required"),
    [
        ("5.1.0", "llama2_70b_lora", "lora_rank", 8, "16"),
        (
            "5.1.0",
            "llama31_405b",
            "opt_base_learning_rate",
            1,
            "0.00016 at global_batch_size 2,304",
        ),
        ("5.1.0", "flux1", "opt_name", "sgd", "'adamw'"),
        ("3.1.0", "maskrcnn", "num_image_candidates", 1500, "a whole multiple of 1,000"),
        ("6.1.0", "flux1", "tensor_parallelism", 0, "at least 1"),
        ("5.0.0", "bert", "gradient_accumulation_steps", "two", "above 0"),
    ],
)
def test_a_message_has_the_value_and_what_it_should_be(
    tmp_path, ruleset, benchmark, key, value, required
):
    events = {
        "submission_division": "closed",
        "submission_benchmark": benchmark,
        "global_batch_size": 2304,
        key: value,
    }
    log = tmp_path / "result_0.txt"
    log.write_text("".join(event(name, logged, 1) for name, logged in events.items()))
    (violation,) = [each for each in read_run(log, ruleset).violations if key in each.keys]
    assert violation.message.startswith(f"{key} is ")
    assert violation.message.endswith(f"; required: {required}")
