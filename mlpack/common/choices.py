"""The names that a user can choose from. This imports nothing heavy, so `--help` can list them."""

from enum import StrEnum


class AlgorithmName(StrEnum):
    """Each registers the module `mlpack.packing.algorithms.<member in lower case>`."""

    FIRST_FIT = "first-fit"
    NNLSHP = "nnlshp"
    SPFHP = "spfhp"
    LPFHP = "lpfhp"
    OPTIMAL = "optimal"


class FormatName(StrEnum):
    """Each registers the module `mlpack.formats.packed.<member in lower case>`."""

    PARQUET = "parquet"
    NVIDIA = "nvidia"
    GRAPHCORE = "graphcore"
    HABANA = "habana"
    NEMO = "nemo"


class TooLong(StrEnum):
    """What to do with a sequence that is longer than a row."""

    ERROR = "error"
    TRUNCATE = "truncate"
    DROP = "drop"
    SPLIT = "split"


class WeightsOf(StrEnum):
    """What the weights of a blend are shares of."""

    PACKS = "packs"
    TOKENS = "tokens"


class PrepareKind(StrEnum):
    BERT = "bert"
    CHAT = "chat"
    TEXT = "text"


class TrainOn(StrEnum):
    """Which tokens of a chat get labels."""

    ASSISTANT = "assistant"
    LAST = "last"
    ALL = "all"


class Document(StrEnum):
    """What one document is, in a plain text file."""

    PARAGRAPH = "paragraph"
    LINE = "line"
    FILE = "file"
    END_TOKEN = "end-token"


class Division(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
