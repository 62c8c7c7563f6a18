"""Load a tokenizer as transformers does.

Reading `tokenizer.json` alone would be quicker, but transformers builds many tokenizers anew from
their class and settings, and its tokens are the ones that the model gets. Importing it
takes seconds, so what it built is kept in the user's cache until the files or the libraries change.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlpack._version import __version__
from mlpack.common.errors import MlpackError, Outage, brief
from mlpack.formats.text_files.lines import decoded
from mlpack.jobs.engine.receipts import load_receipt, sealed
from mlpack.storage import (
    PathLike,
    cached,
    is_path,
    local_path,
    printable_name,
    read_small,
    write_whole,
)
from mlpack.text.tokenizer import Tokenizer, import_extra, version_of_extra

_MAX_TEMPLATE_BYTES = 1 << 20
_CACHED = "tokenizer.json"
_JSON_OBJECT = re.compile(r'\s*\{\s*"')  # such as a tokenizer_config.json
_FOLDER_REMEDY = "Give the folder that `save_pretrained` wrote, or a name on the Hugging Face Hub."
_HUB_REMEDY = (
    "Check the name, the network and, for a gated model, HF_TOKEN. "
    "Without a network, give a folder that `save_pretrained` wrote."
)


def load_tokenizer(given: PathLike | Any, chat_template: PathLike | None = None) -> Tokenizer:
    """From a name, a folder, or one of transformers' tokenizers, which is not changed."""
    template = None if chat_template is None else _read_template(chat_template)
    if is_path(given):
        local_path(given, "`tokenizer`")  # refuses a URL; as a path, `./name` would lose its dot
        tokenizer = _remembered(os.fspath(given))
    else:
        tokenizer = _converted(given, name_of(given))
    return replace(tokenizer, chat_templates={"default": template}) if template else tokenizer


def name_of(given: PathLike | Any) -> str:
    name = given if is_path(given) else getattr(given, "name_or_path", "")
    return printable_name(name or type(given).__name__)


def _remembered(name: str) -> Tokenizer:
    import_extra("tokenizers")
    libraries = [__version__, *map(version_of_extra, ("tokenizers", "transformers"))]
    is_local = _is_local(name)
    state = _state_of_folder(Path(name)) if is_local else _commit_on_hub(name)

    def save(folder: Path) -> None:
        write_whole(folder / _CACHED, sealed(vars(_build(name, is_local=is_local))))

    if state is not None:
        key = (libraries, os.path.abspath(name) if is_local else name, state)
        with suppress(Outage):  # the cache only saves time
            entry = cached(key, save)
            if saved := load_receipt(entry.folder / _CACHED):
                return Tokenizer(**saved)
    return _build(name, is_local=is_local)


def _is_local(name: str) -> bool:
    if os.path.isdir(name):
        return True
    if os.path.exists(name):
        raise MlpackError("`tokenizer` is a file", _FOLDER_REMEDY, name)
    if name.startswith((os.sep, ".", "~")) or name.count("/") > 1:
        raise MlpackError("no such folder for `tokenizer`", _FOLDER_REMEDY, name)
    return False


def _state_of_folder(folder: Path) -> str:
    paths = sorted([*folder.iterdir(), *folder.glob("additional_chat_templates/*")])
    files = ((path.name, path.stat()) for path in paths if path.is_file())
    return ascii([(name, at.st_ino, at.st_size, at.st_ctime_ns) for name, at in files])


def _commit_on_hub(name: str) -> str | None:
    """Without a network, the one that was last downloaded."""
    hub = import_extra("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(name, "tokenizer_config.json")).parent.name
    except hub.errors.RemoteEntryNotFoundError:  # old repositories have no such file
        return None
    except Exception as error:  # the client has many, and so has its HTTP library
        raise _cannot_load(name, error, is_local=False) from None


def _build(name: str, *, is_local: bool) -> Tokenizer:
    transformers = import_extra("transformers")
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # each file's parser has its own
        raise _cannot_load(name, error, is_local=is_local) from None
    return _converted(loaded, name)


def _converted(loaded: Any, name: str) -> Tokenizer:
    if not hasattr(loaded, "backend_tokenizer"):
        cause = f"{type(loaded).__name__} is no tokenizer of transformers with a tokenizer.json"
        remedy = "Give such a tokenizer, its folder or its name. Of a processor, give `.tokenizer`."
        raise MlpackError(cause, remedy, name)
    definition = json.loads(loaded.backend_tokenizer.to_str())
    definition |= {"truncation": None, "padding": None}
    if definition["model"].get("dropout"):  # it would make the tokens random
        definition["model"]["dropout"] = None
    templates = loaded.chat_template or {}
    special = loaded.special_tokens_map
    tokenizer = Tokenizer(
        definition=definition,
        special_tokens={role: token for role, token in special.items() if isinstance(token, str)},
        splits_special_tokens=bool(loaded.split_special_tokens),
        chat_templates={"default": templates} if isinstance(templates, str) else dict(templates),
    )
    # From a model's config.json alone, transformers makes a tokenizer that knows no word.
    if len(tokenizer.vocabulary().keys() - tokenizer.added_tokens.keys()) <= 1:
        raise MlpackError("it has no vocabulary", _FOLDER_REMEDY, name)
    return tokenizer


def _cannot_load(name: str, error: Exception, *, is_local: bool) -> MlpackError:
    if "trust_remote_code" in str(error):
        cause = "this tokenizer needs code from its repository, which mlpack never runs"
        return MlpackError(cause, "Choose one that transformers can load by itself.", name)
    where = "from this folder" if is_local else "from the Hugging Face Hub, and is no folder"
    cause = f"the tokenizer cannot be loaded {where} ({brief(error, 200)})"
    return MlpackError(cause, _FOLDER_REMEDY if is_local else _HUB_REMEDY, name)


def _read_template(name: PathLike) -> str:
    path = local_path(name, "`chat_template`")
    text = decoded(read_small(path, _MAX_TEMPLATE_BYTES), path).removeprefix("\ufeff")
    if "messages" not in text or _JSON_OBJECT.match(text):
        remedy = "Give a file of Jinja alone, such as a model's chat_template.jinja."
        raise MlpackError("this is no chat template", remedy, path)
    return text
