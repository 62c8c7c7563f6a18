"""Write the pages that come from the code: `python docs/generate.py`. Tests keep them current."""

import ast
import importlib
import inspect
import textwrap
from pathlib import Path

import typer

import mlpack
from mlpack.cli.main import app
from mlpack.report import rule_pages

REFERENCE = Path(__file__).resolve().parent / "reference"
MARKER = "<!-- docs/generate.py writes the rest of this page. -->\n"
PUBLIC_MODULES = ("mlpack", "mlpack.torch", "mlpack.hf")
MAX_LINE_WIDTH = 100


def rules_page():
    return rule_pages.page([rule.to_dict() for rule in mlpack.load_rules().rules])


def commands_page():
    """The written introduction, then each command's help."""
    introduction = (REFERENCE / "commands.md").read_text().partition(MARKER)[0]
    paragraphs = [introduction + MARKER.rstrip()]
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=f"mlpack {name}", terminal_width=MAX_LINE_WIDTH)
        paragraphs += [f"## `mlpack {name}`", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(paragraphs) + "\n"


def api_page():
    """The written introduction, then every public name: functions first, then classes."""
    introduction = (REFERENCE / "api.md").read_text().partition(MARKER)[0]
    paragraphs = [introduction + MARKER.rstrip()]
    for module_name in PUBLIC_MODULES:
        module = importlib.import_module(module_name)
        members = [getattr(module, name) for name in module.__all__]
        paragraphs.append(f"## `{module_name}`")
        for member in sorted(members, key=inspect.isclass):
            paragraphs += entry(member)
    return "\n\n".join(paragraphs) + "\n"


def entry(member):
    definition = definition_of(member)
    if inspect.isclass(member):
        lines = class_lines(member, definition)
    else:
        lines = signature_lines(definition)
    code = "\n".join(["```python", *lines, "```"])
    return filter(None, [f"### `{member.__name__}`", code, ast.get_docstring(definition)])


def source_of(node):
    return ast.unparse(node).replace("'", '"')


def definition_of(member):
    return ast.parse(inspect.getsource(member)).body[0]


def class_lines(cls, definition):
    """The fields, and the public methods with the first line of their docstrings."""
    bases = [base for base in cls.__bases__ if base is not object]
    public_bases = [base.__name__ for base in bases if not base.__name__.startswith("_")]
    lines = [f"class {cls.__name__}({', '.join(public_bases)}):".replace("()", "")]
    statements = list(definition.body)
    for base in bases:
        if base.__name__.startswith("_"):  # it has no entry of its own
            statements += definition_of(base).body
    for statement in statements:
        if isinstance(statement, ast.AnnAssign):
            field = source_of(statement.target)
            if not field.startswith("_"):
                lines.append(f"    {field}: {source_of(statement.annotation)}")
        elif isinstance(statement, ast.FunctionDef) and is_public(statement.name):
            if len(lines) > 1:
                lines.append("")
            lines += method_lines(statement)
    return lines


def is_public(name):
    return name in ("__init__", "__call__") or not name.startswith("_")


def method_lines(method):
    indent = "    "
    lines = [f"@{source_of(decorator)}" for decorator in method.decorator_list]
    lines += signature_lines(method, width=MAX_LINE_WIDTH - len(indent))
    summary = (ast.get_docstring(method) or "").partition("\n")[0]
    if summary:
        lines[-1] = lines[-1].removesuffix(" ...")
        lines.append(f'{indent}"""{summary}"""')
    return [textwrap.indent(line, indent) for line in lines]


def signature_lines(function, width=MAX_LINE_WIDTH):
    parameters = parameter_texts(function.args)
    start = f"def {function.name}("
    end = f") -> {source_of(function.returns)}: ..." if function.returns else "): ..."
    one_line = start + ", ".join(parameters) + end
    if len(one_line) <= width:
        return [one_line]
    return [start, *(f"    {parameter}," for parameter in parameters), end]


def parameter_texts(arguments):
    required = len(arguments.args) - len(arguments.defaults)
    defaults = [None] * required + arguments.defaults
    texts = list(map(parameter_text, arguments.args, defaults))
    if arguments.vararg:
        texts.append("*" + source_of(arguments.vararg))
    elif arguments.kwonlyargs:
        texts.append("*")
    texts += map(parameter_text, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        texts.append("**" + source_of(arguments.kwarg))
    return texts


def parameter_text(parameter, default):
    text = source_of(parameter)
    if default is not None:
        text += f" = {source_of(default)}"
    return text


PAGES = {"api.md": api_page, "commands.md": commands_page, "rules.md": rules_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (REFERENCE / name).write_text(page())
