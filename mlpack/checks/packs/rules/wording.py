"""Phrases that the checks of packed data share."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcome, broken, few, skipped
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.packs.located import Located

SPLITTING_IS_NOT_LISTED = (
    "MLPerf's rules let long sequences be truncated or thrown out; splitting is not among the "
    "listed choices"
)
NO_MAX_LENGTH = "nothing says how long a pack may be: give --max-length to `mlpack audit`"


def places(found: Located) -> str:
    return few((f"{place.file.name} row {place.row}" for place in found.places), found.count)


def broken_at(found: Located, fault: str) -> Outcome:
    return broken(f"{fault}: {places(found)}", found.places[0].file)


def unreadable(inspection: Inspection) -> Outcome:
    """For a check that needs the recount, when there is none."""
    error = inspection.read_error
    reason = "" if error is None else f" ({error.path}: {error.cause})"
    return skipped(f"the packs cannot be read{reason}")
