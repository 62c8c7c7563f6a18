"""Describe all that a program can depend on: names, signatures, flags, JSON keys and rules.

A release is pinned by saving the part that its manual shows, from a checkout of that release:

    PYTHONPATH=.:tests python tests/release/surface.py > fixtures/surface/VERSION.json
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import typer
from small_tokenizers import byte_tokenizer, saved

import mlpack
import mlpack.hf
import mlpack.torch
from mlpack.cli.main import app, main

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
SOURCE = FIXTURES / "stored_v1/source.parquet"
PACKED = FIXTURES / "stored_v1/parquet"
RULE_FILES = ("general", "mlperf-training", "mlperf-bert-closed")
SPECIAL_METHODS = ("__call__", "__len__", "__iter__", "__getitem__", "__getitems__", "__enter__")


def parameters(function):
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        entry = {"name": name, "kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            entry["default"] = repr(parameter.default)
        described.append(entry)
    return described


def own_members(cls):
    """The public members that mlpack defines, as opposed to those that it inherits."""
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("mlpack"):
            for name in vars(base):
                if not name.startswith("_") or name in SPECIAL_METHODS:
                    yield name


def signatures():
    found = {}
    for module in (mlpack, mlpack.torch, mlpack.hf):
        for name in module.__all__:
            value = getattr(module, name)
            if not callable(value):
                continue
            found[f"{module.__name__}.{name}"] = parameters(value)
            for member in own_members(value) if inspect.isclass(value) else ():
                if inspect.isfunction(method := getattr(value, member, None)):
                    found[f"{module.__name__}.{name}.{member}"] = parameters(method)
    return found


def attributes_of(value):
    names = {*own_members(type(value)), *getattr(value, "__dict__", ())}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    return sorted(name for name in names if not name.startswith("_"))


def text_file():
    Path("text.jsonl").write_text('{"text": "generated"}\n')
    return "text.jsonl"


def tokenizer():
    return saved(byte_tokenizer(), "tokenizer")


def returned_objects():
    """One of each thing that the public functions and classes hand to a caller."""
    plans = mlpack.plan(SOURCE, ["lpfhp"])
    report = mlpack.check(FIXTURES / "failing")
    dataset = mlpack.torch.PackedDataset(PACKED, cache_dir="cache")
    sampler = mlpack.torch.PackSampler(dataset, 2, seed=0)
    batch = mlpack.torch.FlatCollator()([dataset[0]])
    with mlpack.TraceRecorder("recorded") as recorder:
        pass
    return {
        "pack": mlpack.pack(SOURCE, "from_python", algorithm="lpfhp"),
        "plan": plans,
        "plan.plans": plans.plans[0],
        "unpack": mlpack.unpack(PACKED, "back_from_python"),
        "write_order": mlpack.write_order(PACKED, "order.csv", ranks=1, packs_per_rank=1),
        "pack_lengths": mlpack.pack_lengths([1, 2], 4),
        "check": report,
        "check.findings": report.findings[0],
        "check.logs": report.logs[0],
        "check.results": report.results[0],
        "check.charts": report.charts[0],
        "load_rules": mlpack.load_rules(),
        "load_rules.rules": mlpack.load_rules().rules[0],
        "MlpackError": mlpack.MlpackError("cause"),
        "TraceRecorder": recorder,
        "PackedDataset": dataset,
        "PackSampler": sampler,
        "OnlinePackSampler": mlpack.torch.OnlinePackSampler(dataset, 2, seed=0),
        "PackLoader": mlpack.torch.PackLoader(sampler, list),
        "BertCollator": mlpack.torch.BertCollator(),
        "FlatCollator": mlpack.torch.FlatCollator(),
        "CausalCollator": mlpack.torch.CausalCollator(),
        "Verification": mlpack.torch.Verification(1, 1, 0.0, 0.0),
        "prepare": mlpack.prepare("text", text_file(), "prepared_in_python", tokenizer=tokenizer()),
        "PackInfo": batch["packing"],
        "step_counts": mlpack.torch.step_counts([batch]),
    }


def commands_under(name, command):
    yield name, command
    for own_name, subcommand in getattr(command, "commands", {}).items():
        yield from commands_under(f"{name} {own_name}".removeprefix("mlpack "), subcommand)


def commands():
    group = typer.main.get_command(app)
    found = {}
    for name, command in commands_under("mlpack", group):
        found[name] = {}
        for place, parameter in enumerate(command.params):
            facts = {
                "required": parameter.required,
                "repeatable": parameter.multiple or parameter.nargs == -1,
                "takes_value": not getattr(parameter, "is_flag", False),
            }
            is_option = parameter.param_type_name == "option"
            for spelling in parameter.opts if is_option else [f"argument {place}"]:
                found[name][spelling] = facts
    return found


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}" for key in value}
    for key, item in value.items():
        paths |= key_paths(item, f"{prefix}.{key}")
    return paths


def printed_json(*arguments):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        main([*map(str, arguments), "--json"])
    return json.loads(output.getvalue())


def json_documents():
    machine = ["--params", 1e8, "--step-seconds", 1, "--packs-per-step", 4, "--devices", 1]
    dataset = mlpack.torch.PackedDataset(PACKED, cache_dir="cache")
    prepare = ["prepare", "text", text_file(), "--tokenizer", tokenizer(), "-o", "prepared"]
    one_rank = ["--ranks", 1, "--packs-per-rank", 1]
    blend = [FIXTURES / "release_0.2.0" / name for name in ("chat_packs", "split_packs")]
    return {
        "prepare": printed_json(*prepare),
        "order of a blend": printed_json("order", *blend, *one_rank, "-o", "blend.csv"),
        "CausalCollator": mlpack.torch.CausalCollator()([dataset[0]]),
        "pack": printed_json("pack", SOURCE, "--algo", "lpfhp", "-o", "packed"),
        "plan": printed_json("plan", SOURCE, "--algo", "lpfhp"),
        "unpack": printed_json("unpack", PACKED, "-o", "back"),
        "order": printed_json("order", PACKED, *one_rank, "-o", "t.csv"),
        "check": printed_json("check", FIXTURES / "passing"),
        "audit": printed_json("audit", PACKED, "--source", SOURCE, "--claim", 1.5, *machine),
        "rules": printed_json("rules"),
        "rules ID": printed_json("rules", "batch.size"),
        "error": printed_json("pack", "nowhere"),
        "manifest": json.loads(Path("packed/_manifest.json").read_text()),
        "data set item": dataset[0],
        "BertCollator": mlpack.torch.BertCollator(32)([dataset[0]]),
        "FlatCollator": mlpack.torch.FlatCollator()([dataset[0]]),
        "sampler state": mlpack.torch.PackSampler(dataset, 2).state_dict(),
        "online sampler state": mlpack.torch.OnlinePackSampler(dataset, 2).state_dict(),
    }


def describe():
    """Writes scratch files in the current folder."""
    rule_sets = {name: mlpack.load_rules(name).rules for name in RULE_FILES}
    objects = returned_objects()
    attributes = {name: attributes_of(value) for name, value in objects.items()}
    # A loader's other attributes are PyTorch's, and change with its version.
    attributes["PackLoader"] = sorted(set(attributes["PackLoader"]) - set(torch_attributes()))
    return {
        "signatures": signatures(),
        "attributes": attributes,
        "commands": commands(),
        "json_keys": {name: sorted(key_paths(value)) for name, value in json_documents().items()},
        "rule_ids": {name: [rule.id for rule in rules] for name, rules in rule_sets.items()},
    }


def torch_attributes():
    from torch.utils.data import DataLoader

    return vars(DataLoader([0]))


def documented(surface):
    """Without the names that the manual never shows, and without the rules' inner workings."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in pages)))

    def shown(names):
        return [name for name in names if words.issuperset(re.findall(r"\w+", name))]

    signatures = surface["signatures"]
    return {
        "signatures": {name: signatures[name] for name in shown(signatures)},
        "attributes": {owner: shown(names) for owner, names in surface["attributes"].items()},
        "commands": surface["commands"],
        "json_keys": {owner: shown(keys) for owner, keys in surface["json_keys"].items()},
        "rule_ids": surface["rule_ids"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(json.dumps(documented(describe()), indent=1, sort_keys=True))
