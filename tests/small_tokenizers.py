"""Generated tokenizers that need no network, and the Hub's for the true figures."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role + '\n' + message.content }}"
    "<|im_end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)
WORDS = 5000
MARKERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CLS, SEP, MASK = 2, 3, 4


def byte_tokenizer(template=CHATML, **special):
    """One token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import TokenizersBackend

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"} | special
    return TokenizersBackend(tokenizer_object=backend, chat_template=template, **special)


def word_tokenizer():
    """BERT's, in which the word `w7` has the id 7."""
    from transformers import BertTokenizer

    words = MARKERS + [f"w{number}" for number in range(len(MARKERS), WORDS)]
    return BertTokenizer(vocab={word: number for number, word in enumerate(words)})


def saved(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return folder


def from_hub(name):
    tokenizer = _download(name)
    if tokenizer is None:
        pytest.skip(f"{name} cannot be fetched from the Hugging Face Hub")
    return tokenizer


@cache
def _download(name):
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name)
    except OSError:
        return None


def trl_template(name):
    """A real template, read in place."""
    path = Path(find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja"
    if not path.is_file():
        pytest.skip(f"this TRL has no template {name}")
    return path


def without_marks(template):
    template = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", template)
    return re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", template)
