"""The text of a URL. Only its scheme, its host and its path are ever stored or shown."""

from __future__ import annotations

import re

from mlpack.common.errors import MlpackError

LOCAL_SCHEME = "file://"

_SCHEME = r"[A-Za-z][\w+.-]*"
_START = re.compile(rf"{_SCHEME}(::{_SCHEME})*://")
_FLATTENED = re.compile(r"(s3a?|gs|gcs|hf|az|abfss?|https?|memory):/(?!/)")  # by `Path`
_IN_PROSE = re.compile(rf"({_SCHEME}://|{_FLATTENED.pattern})[^\s'\"]*")
_CHAIN = re.compile(rf"::(?={_SCHEME}://)")  # as in zip://a::s3://bucket/a.zip

# A password may hold a slash, so after a colon that starts no port, all up to the last @ goes.
_USER = re.compile(r"[^/:\[]*:.*@|[^/]*@", re.DOTALL)
_PORT_AND_PATH = re.compile(r"[^/:@]*:[0-9]{1,5}/.*", re.DOTALL)
_AZURE_CONTAINER = re.compile(r"[a-z0-9$-]+@[^/@]+\.[^/@]+(/.*)?", re.DOTALL)
_AZURE_SCHEMES = ("az", "abfs", "abfss", "wasb", "wasbs")
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_STORE_QUERY = re.compile(r"[?#][^/?]*=.*", re.DOTALL)  # a bare ? is a pattern's


def is_url(name: object) -> bool:
    text = str(name)
    return not text.startswith(LOCAL_SCHEME) and bool(_START.match(text) or _FLATTENED.match(text))


def scheme_of(url: object) -> str:
    return str(url).partition(":")[0].lower()


def is_web(url: object) -> bool:
    return scheme_of(url) in ("http", "https")


def plain_url(name: object) -> str:
    """The URL, which must hold nothing that cannot be shown."""
    url = _unflattened(str(name))
    if shown(url) != url:
        cause = "the URL holds credentials or a query, which would reach manifests and reports"
        remedy = "Give credentials in the environment, or in the driver's own settings."
        raise MlpackError(cause, remedy, shown(url))
    return url


def shown(url: object) -> str:
    return "::".join(map(_rebuilt, _CHAIN.split(_unflattened(str(url)))))


def without_secrets(text: str) -> str:
    """For text from a library or a user, which may quote URLs."""
    return _IN_PROSE.sub(lambda url: shown(url[0]), text)


def _unflattened(url: str) -> str:
    return url.replace(":/", "://", 1) if _FLATTENED.match(url) else url


def _rebuilt(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    names_container = scheme_of(url) in _AZURE_SCHEMES and _AZURE_CONTAINER.fullmatch(rest)
    if not (names_container or _PORT_AND_PATH.fullmatch(rest)) and (user := _USER.match(rest)):
        rest = rest[user.end() :]
    query = _WEB_QUERY if is_web(url) else _STORE_QUERY
    return scheme + separator + query.sub("", rest)
