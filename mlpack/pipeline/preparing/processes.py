"""Tokenize in processes, since parsing rows and rendering templates hold Python's lock.

`multiprocessing` would either fork beside running threads, or import the user's script again in
each worker. These run this module, and take the number of one task for each line of their input.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from mlpack.errors import MlpackError, brief
from mlpack.files import explaining_os_errors
from mlpack.own_process import hide_torch
from mlpack.pipeline.executors import Task, Tick, no_tick
from mlpack.pipeline.preparing.tokenizing import BadRow, TokenizeStage

_REMEDY = "Run the same command again to go on. If memory ran out, lower `workers`."


@contextmanager
def in_processes(stage: TokenizeStage, count: int) -> Iterator[Task]:
    """A task for `count` threads, each of which waits for a process."""
    command = [sys.executable, "-P", "-m", __name__, str(stage.folder), stage.key]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "TOKENIZERS_PARALLELISM": "false",  # each has one core
        "OMP_NUM_THREADS": "1",
    }
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def run(task: int, tick: Tick) -> None:
        process = idle.get()
        try:
            _ask(process, task)
        finally:
            idle.put(process)

    with ExitStack() as stack:
        for _ in range(count):
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            stack.callback(_end, process)
            idle.put(process)
        yield run


def _ask(process: subprocess.Popen[bytes], task: int) -> None:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"%d\n" % task)
    line = process.stdout.readline()
    if not line:
        raise MlpackError(f"a worker process ended with the status {process.wait()}", _REMEDY)
    if answer := json.loads(line):
        raise (BadRow if answer["is_bad_row"] else MlpackError)(*answer["error"])


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _serve(stage: TokenizeStage) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports an interruption
    hide_torch()
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no answer
    tasks: SimpleQueue[int] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            tasks.put(int(line))
        os._exit(0)  # the parent was killed, and a new job may soon own the folder

    threading.Thread(target=listen, daemon=True).start()
    while True:
        os.write(answers, json.dumps(_answer(stage, tasks.get())).encode() + b"\n")


def _answer(stage: TokenizeStage, task: int) -> dict[str, object]:
    try:
        with explaining_os_errors(stage.folder):
            stage.run(task, no_tick)
    except MlpackError as error:
        return {"error": error.args, "is_bad_row": isinstance(error, BadRow)}
    except Exception as error:
        return {"error": [f"a worker failed ({brief(repr(error))})", _REMEDY], "is_bad_row": False}
    return {}


if __name__ == "__main__":
    _serve(TokenizeStage(Path(sys.argv[1]), sys.argv[2]))
