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


class Division(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
