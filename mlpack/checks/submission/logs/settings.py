"""The hyperparameters that a log states."""

from __future__ import annotations

import re

from mlpack.checks.submission.logs.events import TIMELINE_KEYS, Log, as_number
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.requirements import show

# The official rule files name most hyperparameters. These names cover the free ones.
_SETTING = re.compile(r"(?:opt|lars|sgd|lora|scheduler)_\w+|\w*batch_size|\w*warmup_steps?")
# Ruled keys that describe the submission, or count what the run did.
_NO_SETTING = re.compile(
    r"submission_\w+|(?:train|eval)_samples|actual_\w+"
    r"|seed|cache_clear|weights_initialization|save_model|config_filename|opt_step"
)
_DIGITS = 6  # float32 and float64 agree on this many


def logged_settings(log: Log, ruleset: str) -> dict[str, str]:
    """Each one's value as text. A key whose value changes during the run is no setting."""
    ruled = mlperf.ruled_keys(ruleset) - TIMELINE_KEYS
    settings = {}
    for key, events in log.by_key.items():
        if (key in ruled or _SETTING.fullmatch(key)) and not _NO_SETTING.fullmatch(key):
            value = events[0].logged
            if all(event.logged == value for event in events):
                settings[key] = _as_text(value)
    return settings


def _as_text(value: object) -> str:
    if isinstance(value, float) and as_number(value) is not None:
        return show(int(value) if value.is_integer() else float(f"{value:.{_DIGITS}g}"))
    return show(value)
