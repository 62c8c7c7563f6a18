"""The files that are handed in, as the official repository checker wants them."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, or_else, passed
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.package import MAX_FILE_MEGABYTES, MEGABYTE, BadFile, Package
from mlpack.checks.submission.side_files import PACKAGE_FLAGS
from mlpack.common.errors import brief

_MAX_FILES_SHOWN = 10  # of each kind
_FAULTS = {
    "hidden": "its name starts with a dot",
    "space": "its name has a space",
    "large": "it has {megabytes:,.1f} MB, where the limit is {limit} MB",
    "broken_link": "it is a link to nothing",
    "relative_link": "it is a relative link, which the official checker takes for a broken one",
}


@check("repository_files", official=True)
def repository_files(package: Package) -> Outcomes:
    faults = []
    for kind in _FAULTS:
        files = [file for file in package.bad_files if file.kind == kind]
        faults += [_bad_file(file, len(files)) for file in files[:_MAX_FILES_SHOWN]]
    for switch in package.unknown_switches[:_MAX_FILES_SHOWN]:
        message = (
            f"{brief(switch.name, 60)!r} is no flag of the official checker, "
            f"which takes {', '.join(PACKAGE_FLAGS)}"
        )
        faults.append(broken(message, switch.path, switch.line))
    success = f"no file is hidden, has a space in its name, or is over {MAX_FILE_MEGABYTES} MB"
    return or_else((fault.rejected_if(True) for fault in faults), passed(success))


def _bad_file(file: BadFile, files_of_its_kind: int) -> Outcome:
    message = _FAULTS[file.kind].format(megabytes=file.size / MEGABYTE, limit=MAX_FILE_MEGABYTES)
    if files_of_its_kind > _MAX_FILES_SHOWN:
        message += f" ({files_of_its_kind:,} such files)"
    return broken(message, file.path)
