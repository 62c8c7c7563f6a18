"""YAML that people write, checked against a schema, with a line number for every fault."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from mlpack.errors import MlpackError, brief
from mlpack.files import read_small

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the folder inside the package; a checkout has it beside.
SHIPPED = _PACKAGE / "_rules" if (_PACKAGE / "_rules").is_dir() else _PACKAGE.parent / "rules"
MAX_BYTES, MAX_DEPTH, MAX_NODES = 1 << 20, 20, 100_000


class _Loader(yaml.SafeLoader):
    """Also reads 1e-6 as a number, which YAML 1.1 takes for text."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"), list("-+0123456789")
)


@dataclass(frozen=True)
class Document:
    path: Path
    content: Any
    root: yaml.Node | None

    def error(self, keys: Sequence[str | int], cause: str, remedy: str) -> MlpackError:
        """An error at the line of the item that `keys` lead to, or of the nearest one that exists."""
        node, line = self.root, 1
        for key in keys:
            if isinstance(node, yaml.MappingNode):
                named, node = next(
                    (pair for pair in node.value if pair[0].value == str(key)), (node, None)
                )
                line = named.start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode):
                node = node.value[key]
                line = node.start_mark.line + 1
        return MlpackError(cause, remedy, self.path, f"line {line}")


def load_document(path: Path, schema_name: str) -> Document:
    document = _parse(path)
    validator = Draft202012Validator(json.loads((SHIPPED / schema_name).read_text()))
    if (fault := best_match(validator.iter_errors(document.content))) is None:
        return document
    keys, cause, remedy = (
        list(fault.absolute_path),
        brief(fault.message),
        f"See {schema_name} for what is allowed.",
    )
    if (
        fault.validator == "additionalProperties"
        and isinstance(fault.schema, dict)
        and isinstance(fault.instance, dict)
    ):
        known = fault.schema["properties"]
        keys.append(next(key for key in fault.instance if key not in known))
        cause, remedy = (
            f"the key {brief(keys[-1])!r} is unknown",
            f"Choose from: {', '.join(known)}.",
        )
    elif keys:
        cause = f"{brief(keys[-1])}: {cause}"
    raise document.error(keys, cause, remedy)


def _parse(path: Path) -> Document:
    try:
        loader = _Loader(read_small(path, MAX_BYTES))
        root = loader.get_single_node()
        if root is not None:
            _require_modest(root, path)
        return Document(path, None if root is None else loader.construct_document(root), root)
    except RecursionError:
        raise MlpackError(f"it nests deeper than {MAX_DEPTH} levels", "Flatten it.", path) from None
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, MlpackError):
            raise
        mark, problem = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", None) or error,
        )
        place = f"line {mark.line + 1}" if mark else None
        raise MlpackError(
            f"not valid YAML: {brief(problem)}", "Correct it, and save it as UTF-8.", path, place
        ) from None


def _require_modest(root: yaml.Node, path: Path) -> None:
    """Aliases count each time they are used, since that is what they will cost."""
    pending, visited = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        visited, place = visited + 1, f"line {node.start_mark.line + 1}"
        if depth > MAX_DEPTH or visited > MAX_NODES:
            raise MlpackError(
                f"it is past {MAX_DEPTH} levels or {MAX_NODES:,} items", "Simplify it.", path, place
            )
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                    place = f"line {key.start_mark.line + 1}"
                    raise MlpackError(
                        "this key is repeated, or is not plain text", "Keep one.", path, place
                    )
                seen.add(key.value)
                pending.append((value, depth + 1))
