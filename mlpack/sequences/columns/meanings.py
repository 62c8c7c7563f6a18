"""What the name of a column or a key says. `prepare` and the collators both ask this one table."""

from __future__ import annotations

import re
from enum import StrEnum
from functools import lru_cache


class Meaning(StrEnum):
    MEDIA = "media"
    LABEL = "a label"
    WEIGHT = "a weight"
    MASK = "a mask"
    MODEL_INPUT = "an input of the model"
    VERDICT = "a verdict on the answer"
    CONVERSATION = "more of the conversation"
    BOOKKEEPING = "bookkeeping"


_MEDIUM = r"(img|image|picture|photo|screenshot|pixel|video|audio|media|jpe?g|png|wav|mp[34])"
# Only of these flags is it known which way they point.
_TRAINS = (
    r"((is|do|should)_)?(train(able|_on)?|learn|good|correct(ness)?|desirable|preferred|accepted"
    r"|verified|passed|thumbs_up|reward|(kto_)?(label|tag)|((sample|loss|train)_)?weight"
    r"|((compute|calculate|has)_)?loss|(loss|train|training)_mask)"
)
_LEAVES_OUT = (
    r"(is_)?(bad|incorrect|undesirable|rejected|masked|thumbs_down|skip|ignored?|excluded?"
    r"|(skip|no|ignore|mask)_(loss|train(ing)?))"
)

# A name has a meaning if the whole of it matches. The first that fits counts.
_OF_ANYTHING = {
    Meaning.MEDIA: rf"(.*_)?{_MEDIUM}s?(_?[0-9]+|_(bytes|base64|data|(url|link|path|file|name)s?))?"
    r"|input_(features|values)|inputs_embeds",
    Meaning.BOOKKEEPING: r".*_(length|len|count)|(n|num)_.*",
}
# Text under such a name, as in `target_language`, only describes a row.
_OF_NUMBERS = {
    Meaning.MEDIA: rf"(.*_)?{_MEDIUM}s?(_.*)?",
    Meaning.LABEL: r"(.*_)?(label|target|chosen|rejected)s?(_.*)?",
    Meaning.WEIGHT: r"(.*_)?weights?(_.*)?",
    Meaning.MASK: r"(.*_)?mask(s|ed)?(_.*)?",
    Meaning.MODEL_INPUT: r"(.*_)?(position|decoder)s?(_.*)?",
    Meaning.VERDICT: rf"{_TRAINS}|{_LEAVES_OUT}|(.*_)?(train(able|ing)?|learn|loss|kto)(_.*)?",
}
_OF_TEXT = {
    Meaning.CONVERSATION: r"(.*_)?(message|conversation|dialog(ue)?|chat|turn|history|prompt|system"
    r"|instruction|input|question|query|context|passage|document|completion|output|response|answer"
    r"|reasoning(_content)?|thinking|thought|rationale|tool(_call|_definition)?|function)s?",
}
_OF_THE_REST = {
    Meaning.BOOKKEEPING: r"(.*_)?(u?u?id|identifier|index|idx|time(stamp)?|ts|date|created|at"
    r"|model|lang(uage)?|source|finish_reason)",
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


@lru_cache(maxsize=4096)
def meaning_of(name: str, *, is_number: bool) -> Meaning | None:
    """`is_number` says that it holds numbers or flags, at any depth."""
    for table in (_OF_ANYTHING, _OF_NUMBERS if is_number else _OF_TEXT, _OF_THE_REST):
        for meaning, pattern in table.items():
            if re.fullmatch(pattern, _words(name)):
                return meaning
    return None


def says_to_train(name: str, flag: bool) -> bool | None:
    """None for a name that could point either way, as a bare `mask` does."""
    if re.fullmatch(_TRAINS, _words(name)):
        return flag
    return not flag if re.fullmatch(_LEAVES_OUT, _words(name)) else None


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _CAMEL_HUMP.sub("_", name)).strip("_").lower()
