"""One cause is one finding, and a run that olympic scoring drops is only a warning."""

import shutil

import pytest
from helpers import event, faults, message

EVENTS = ["submission_benchmark", "init_start", "seed", "init_stop", "run_start", "eval_accuracy"]


def miss_the_target(results, run):
    results.edit(r"0\.7205", "0.7195", runs=run)
    results.edit('"success"', '"aborted"', runs=run)


def end_in_half_a_line(results, run):
    results.log(run).write_text(results.until("eval_accuracy", run)[:-40])


def abort_at_once(results, run):
    stop = event("run_stop", None, 20_000_000_000, status="aborted")
    results.log(run).write_text(results.until("run_start", run) + stop)


def diverge(results, run):
    results.set_value("eval_accuracy", float("nan"), runs=run)
    results.edit('"success"', '"aborted"', runs=run)


def dies_after(key):
    return lambda results, run: results.cut_after(key, run)


LOSSES = {
    "misses the target": ("log.quality", miss_the_target),
    "diverges": ("log.quality", diverge),
    "is aborted at once": ("log.quality", abort_at_once),
    "ends in half a line": ("log.one_run", end_in_half_a_line),
    "is slow to start": (
        "log.values",
        lambda results, run: results.shift(1800, run=run, start='"init_stop"'),
    ),
    **{f"dies after {key}": ("log.one_run", dies_after(key)) for key in EVENTS},
}


@pytest.mark.parametrize("loss", LOSSES)
def test_one_lost_run_is_one_warning_and_a_second_fails(generated, loss):
    rule, lose = LOSSES[loss]
    lose(generated, 3)
    report = generated.check()
    assert faults(report) == [(rule, "warn")]
    assert report.results[0].minutes is not None

    lose(generated, 0)
    report = generated.check()
    assert faults(report) == [(rule, "fail")] * 2
    assert (report.results[0].verdict, report.results[0].minutes) == ("fail", None)


def test_a_lost_run_counts_as_the_slowest(generated):
    generated.shift(600, run=0, start='"run_stop"')
    with_a_slow_run = generated.check().results[0].minutes
    generated.cut_after("run_start", 0)
    assert generated.check().results[0].minutes == with_a_slow_run


def test_a_lost_run_is_left_out_of_our_own_measurements(generated):
    miss_the_target(generated, 3)
    generated.remove_lines('"epoch_num": 450000', runs="3")
    generated.set_value("global_batch_size", 64, runs="3")
    report = generated.check()
    assert faults(report) == [("log.quality", "warn")]
    assert report.results[0].rcp_ok is None


@pytest.mark.parametrize("lose", [miss_the_target, dies_after("run_start")])
@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [("gradient_accumulation_steps", 0, "log.values"), ("seed", 1000, "seed.distinct")],
)
def test_a_lost_run_hides_no_forbidden_value_or_shared_seed(generated, lose, key, value, rule):
    lose(generated, 3)
    generated.set_value(key, value, runs="3")
    assert [fault for fault in faults(generated.check()) if fault[1] == "fail"] == [(rule, "fail")]


@pytest.mark.parametrize("key", ["opt_lamb_epsilon", "init_start", "global_batch_size", "run_stop"])
def test_a_garbled_line_is_one_finding(generated, key):
    generated.edit(f'"{key}", "value"', f'"{key}" "value"', runs="3")
    assert faults(generated.check()) == [("log.readable", "fail")]


def test_a_missing_event_is_not_also_an_event_out_of_order(generated):
    generated.remove_lines('"init_start"', runs="3")
    assert faults(generated.check()) == [("log.keys", "fail")]


@pytest.mark.parametrize("key", ["init_start", "global_batch_size", *EVENTS[2:], "run_stop"])
def test_a_second_start_is_found_however_early_the_first_run_died(generated, key):
    first_run = generated.until(key, 1).replace('"value": 1001', '"value": 77')
    generated.log(2).write_text(first_run + generated.log(2).read_text())
    report = generated.check()
    assert faults(report) == [("log.one_run", "fail")]
    assert "a second run starts here" in message(report, "log.one_run")


def test_a_start_that_every_rank_logs_is_one_run(generated):
    generated.edit(r'.*"(init_start|init_stop|run_start)".*\n', lambda line: line[0] * 4)
    assert faults(generated.check()) == []


def test_a_lone_late_init_start_is_only_a_doubt(generated):
    generated.edit(r'.*"init_start".*\n', lambda line: line[0] * 2, runs="3")
    generated.shift(-120, run=3, start='"init_start"', only=True)
    assert faults(generated.check()) == [("log.one_run", "warn")]


def test_before_seeds_were_required_a_shared_one_still_fails(generated):
    generated.set_value("seed", 1000, runs="3")
    assert ("seed.distinct", "fail") in faults(generated.check(ruleset="4.0"))


def test_a_systems_fault_fails_each_of_its_sets_and_no_other(generated):
    shutil.copytree(generated.organisation, "v5.0/other")
    generated.edit_system("cooling", "heating")
    assert [result.verdict for result in generated.check().results] == ["fail", "pass"]


def restart_after(generated, seconds, seed):
    """Run 2 gets the head of its own log in front, that much earlier."""
    whole = generated.log(2).read_text()
    generated.cut_after("global_batch_size", 2)
    generated.shift(-seconds, run=2, start="MLLOG")
    generated.set_value("seed", seed, runs="2")
    generated.log(2).write_text(generated.log(2).read_text() + whole)


@pytest.mark.parametrize(("seconds", "status"), [(10, "warn"), (60, "fail"), (3600, "fail")])
def test_a_quick_restart_with_a_new_seed_is_found(generated, seconds, status):
    restart_after(generated, seconds, seed=77)
    assert ("log.one_run", status) in faults(generated.check())


def test_a_node_that_logs_its_header_late_does_not_fail(generated):
    whole = generated.log(2).read_text()
    generated.cut_after("init_start", 2)
    generated.shift(-45, run=2, start="MLLOG")
    generated.log(2).write_text(generated.log(2).read_text() + whole)
    assert faults(generated.check()) == [("log.one_run", "warn")]


def test_a_run_that_aborts_before_it_logs_its_settings_is_one_warning(generated):
    stop = event("run_stop", None, 4_000_100_000, status="aborted")
    generated.log(3).write_text(generated.until("seed", 3) + stop)
    assert faults(generated.check()) == [("log.quality", "warn")]


def test_the_head_of_another_run_is_no_run_to_drop(generated):
    generated.log(3).write_text(generated.until("block_stop", 4))
    generated.set_value("seed", 77, runs="3")
    assert ("submission.duplicates", "fail") in faults(generated.check())


def test_an_aborted_run_that_reached_the_target_warns(generated):
    generated.edit('"success"', '"aborted"', runs="3")
    assert faults(generated.check()) == [("log.quality", "warn")]


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda results: results.remove_lines('"global_batch_size"', runs="3"), "log.keys"),
        (lambda results: results.set_value("submission_division", "Closed", "3"), "log.values"),
        (lambda results: results.log(3).unlink(), "submission.runs"),
    ],
)
def test_one_fault_stops_no_other_rule_with_a_finding(generated, damage, rule):
    damage(generated)
    assert faults(generated.check()) == [(rule, "fail")]
