"""YAML that people write, checked against a schema, with a line number for every fault."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from mlpack.common.errors import MlpackError, brief
from mlpack.storage import read_small

if TYPE_CHECKING:
    from jsonschema import ValidationError

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the folder inside the package; a checkout has it beside.
SHIPPED = _PACKAGE / "_rules" if (_PACKAGE / "_rules").is_dir() else _PACKAGE.parent / "rules"

# Far beyond any real file. They keep a mistaken or hostile one from taking time and memory.
MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_NODES = 100_000

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(yaml.SafeLoader):
    """Also reads 1e-6 as a number, which YAML 1.1 takes for text."""


_Loader.add_implicit_resolver(
    tag="tag:yaml.org,2002:float",
    regexp=re.compile(r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"),
    first=list("-+0123456789"),
)


@dataclass(frozen=True)
class YamlFile:
    path: Path
    content: Any
    root: yaml.Node | None

    def error(self, keys: Sequence[str | int], cause: str, remedy: str) -> MlpackError:
        """An error at the line of the item that `keys` lead to, or of the nearest that exists."""
        node = self.root
        place = "line 1"
        for key in keys:
            if isinstance(node, yaml.SequenceNode):
                node = node.value[key]
                place = _line_of(node)
            elif isinstance(node, yaml.MappingNode):
                entries = {name.value: (name, value) for name, value in node.value}
                if str(key) not in entries:
                    place = _line_of(node)
                    break
                name, node = entries[str(key)]
                place = _line_of(name)
        return MlpackError(cause, remedy, self.path, place)


def load_shipped(path: Path) -> YamlFile:
    """Tests hold these files to their schema, which spares every command a tenth of a second."""
    return YamlFile(path, yaml.load(path.read_bytes(), _FAST_LOADER), root=None)


def load_document(path: Path, schema_name: str) -> YamlFile:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    document = _parse(path)
    schema = json.loads((SHIPPED / schema_name).read_text())
    fault = best_match(Draft202012Validator(schema).iter_errors(document.content))
    if fault is not None:
        raise _explain(fault, document, schema_name)
    return document


def _explain(fault: ValidationError, document: YamlFile, schema_name: str) -> MlpackError:
    keys = list(fault.absolute_path)
    if (
        fault.validator == "additionalProperties"
        and isinstance(fault.schema, dict)
        and isinstance(fault.instance, dict)
    ):
        known = fault.schema["properties"]
        unknown = [key for key in fault.instance if key not in known]
        cause = f"the key {brief(unknown[0])!r} is unknown"
        return document.error([*keys, unknown[0]], cause, f"Choose from: {', '.join(known)}.")
    cause = "it is empty" if fault.instance is None else brief(fault.message)
    if keys and isinstance(keys[-1], str):
        cause = f"{brief(keys[-1])}: {cause}"
    return document.error(keys, cause, f"See {schema_name} for what is allowed.")


def _parse(path: Path) -> YamlFile:
    content = read_small(path, MAX_BYTES)
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return YamlFile(path, content=None, root=None)
        _require_within_limits(root, path)
        return YamlFile(path, loader.construct_document(root), root)
    except MlpackError:
        raise
    except RecursionError:
        raise MlpackError(f"it nests deeper than {MAX_DEPTH} levels", "Flatten it.", path) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = None if mark is None else f"line {mark.line + 1}"
        raise _not_yaml(error.problem or str(error), path, place) from None
    except (yaml.YAMLError, ValueError) as error:
        raise _not_yaml(str(error), path) from None


def _not_yaml(problem: str, path: Path, place: str | None = None) -> MlpackError:
    remedy = "Correct it, and save it as UTF-8."
    return MlpackError(f"not valid YAML: {brief(problem)}", remedy, path, place)


def _require_within_limits(root: yaml.Node, path: Path) -> None:
    """Aliases count each time they are used, since that is what they will cost."""
    pending = [(root, 0)]
    visited = 0
    while pending:
        node, depth = pending.pop()
        visited += 1
        if depth > MAX_DEPTH or visited > MAX_NODES:
            cause = f"it is past {MAX_DEPTH} levels or {MAX_NODES:,} items"
            raise MlpackError(cause, "Simplify it.", path, _line_of(node))
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            _require_distinct_keys(node, path)
            pending += [(value, depth + 1) for _, value in node.value]


def _require_distinct_keys(mapping: yaml.MappingNode, path: Path) -> None:
    """PyYAML would silently keep the last."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode) or key.value in seen:
            cause = "this key is repeated, or is not plain text"
            raise MlpackError(cause, "Keep one.", path, _line_of(key))
        seen.add(key.value)


def _line_of(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
