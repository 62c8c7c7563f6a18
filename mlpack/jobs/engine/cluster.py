"""A Dask cluster whose workers share our files."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlpack._version import __version__
from mlpack.common.errors import Outage, brief
from mlpack.jobs.engine.workers import Pool
from mlpack.storage import is_on_disk

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60  # long enough for a batch system to replace one
_POLL_SECONDS = 0.2


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address

    def threads(self) -> int:
        """Of all its workers now. If it has none, this waits for one."""
        deadline = time.monotonic() + _NO_WORKER_SECONDS
        while time.monotonic() < deadline:
            with self._explaining():
                if threads := sum(self._client.nthreads().values()):
                    return threads
            time.sleep(_POLL_SECONDS)
        cause = f"the cluster has had no worker for {_NO_WORKER_SECONDS} seconds"
        raise Outage(
            cause, "Start one with `dask worker ADDRESS`, and run this again.", self._address
        )

    def require_visible(self, paths: Iterable[Path]) -> None:
        self.threads()
        on_disk = [path.absolute() for path in paths if is_on_disk(path)]
        with self._explaining():
            answers = self._client.run(find_fault, on_disk, __version__, on_error="return")
        for worker, answer in answers.items():
            if answer is None:
                continue
            fault = answer if isinstance(answer, str) else f"cannot run mlpack ({brief(answer)})"
            remedy = (
                f"Give every worker mlpack {__version__}, and the same files under the same paths."
            )
            raise Outage(f"the worker {worker} {fault}", remedy, self._address)

    @contextmanager
    def pool(self, fitting: Callable[[int], int]) -> Iterator[Pool]:
        """`fitting` says how many of so many threads to use."""
        executor = self._client.get_executor(pure=False)
        yield Pool(executor, lambda: fitting(self.threads()), shares_memory=False)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has no common base for a closed connection
            cause = f"the cluster cannot be reached any more ({brief(repr(error))})"
            raise Outage(cause, "Run the same command again to go on.", self._address) from None


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise Outage("`scheduler` needs Dask", "Install mlpack with the extra `dask`.") from None
    if "@" in address or "?" in address:  # Dask takes neither, and would quote it
        raise Outage("`scheduler` holds credentials or a query", "Give only its host and port.")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = f"the Dask scheduler cannot be reached ({brief(error)})"
        remedy = "Start it with `dask scheduler`, and give the address that it prints."
        raise Outage(cause, remedy, address) from None
    with client:
        yield Cluster(client, address)


def find_fault(paths: Iterable[Path], version: str = __version__) -> str | None:
    """Runs on a worker."""
    if version != __version__:
        return f"has mlpack {__version__}, not {version}"
    return next((f"cannot see {path}" for path in paths if not os.path.exists(path)), None)
