"""Print each dependency in pyproject.toml, pinned to its declared lowest version."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if ">=" not in requirement:
        sys.exit(f"{requirement} declares no lowest version")
    print(requirement.replace(">=", "=="))
