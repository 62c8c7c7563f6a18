"""Load a tokenizer as transformers does.

Reading `tokenizer.json` alone would be quicker, but transformers builds many tokenizers anew from
their class and settings, and its tokens are the ones that the model gets.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any

from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, read_small
from mlpack.formats.text import decode_head
from mlpack.places import local_path
from mlpack.preparation.tokenizer import Tokenizer, import_extra

_MAX_TEMPLATE_BYTES = 1 << 20
_JSON_OBJECT = re.compile(r'\s*\{\s*"')  # such as a tokenizer_config.json
_FOLDER_REMEDY = "Give the folder that `save_pretrained` wrote, or a name on the Hugging Face Hub."
_HUB_REMEDY = (
    "Check the name, the network and, for a gated model, HF_TOKEN. "
    "Without a network, give a folder that `save_pretrained` wrote."
)


def load_tokenizer(name: PathLike, chat_template: PathLike | None = None) -> Tokenizer:
    template = None if chat_template is None else _read_template(chat_template)
    loaded = _from_pretrained(str(local_path(name, "`tokenizer`")))
    if not hasattr(loaded, "backend_tokenizer"):
        cause = f"{type(loaded).__name__} is not built on the tokenizers library"
        raise MlpackError(cause, "Choose a tokenizer that has a tokenizer.json.", name)
    definition = json.loads(loaded.backend_tokenizer.to_str())
    definition |= {"truncation": None, "padding": None}
    if definition["model"].get("dropout"):  # it would make the tokens random
        definition["model"]["dropout"] = None
    templates = template or loaded.chat_template or {}
    special = loaded.special_tokens_map
    tokenizer = Tokenizer(
        definition=definition,
        special_tokens={role: token for role, token in special.items() if isinstance(token, str)},
        splits_special_tokens=bool(loaded.backend_tokenizer.encode_special_tokens),
        chat_templates={"default": templates} if isinstance(templates, str) else dict(templates),
    )
    # From a model's config.json alone, transformers makes a tokenizer that knows no word.
    if len(tokenizer.vocabulary().keys() - tokenizer.added_tokens.keys()) <= 1:
        raise MlpackError("it has no vocabulary", _FOLDER_REMEDY, name)
    return tokenizer


def _from_pretrained(name: str) -> Any:
    import_extra("tokenizers")
    transformers = import_extra("transformers")
    is_local = os.path.exists(name)
    if os.path.isfile(name):
        raise MlpackError("`tokenizer` is a file", _FOLDER_REMEDY, name)
    if not is_local and (name.startswith((os.sep, ".", "~")) or name.count("/") > 1):
        raise MlpackError("no such folder for `tokenizer`", _FOLDER_REMEDY, name)
    try:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub's client and each file's parser have their own
        if "trust_remote_code" in str(error):
            cause = "this tokenizer needs code from its repository, which mlpack never runs"
            remedy = "Choose one that transformers can load by itself."
            raise MlpackError(cause, remedy, name) from None
        where = "from this folder" if is_local else "from the Hugging Face Hub, and is no folder"
        cause = f"the tokenizer cannot be loaded {where} ({brief(error, 200)})"
        raise MlpackError(cause, _FOLDER_REMEDY if is_local else _HUB_REMEDY, name) from None


def _read_template(name: PathLike) -> str:
    path = local_path(name, "`chat_template`")
    text = decode_head(read_small(path, _MAX_TEMPLATE_BYTES))
    if "messages" not in text or _JSON_OBJECT.match(text):
        remedy = "Give a file of Jinja alone, such as a model's chat_template.jinja."
        raise MlpackError("this is no chat template", remedy, path)
    return text
