"""Long computations. Each runs in a child process, which can be killed even while it compiles."""

import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from askwood.app.messages import record_notices, render_labels
from askwood.utils.errors import AskwoodError
from askwood.utils.progress import report_progress_to

OUT_OF_MEMORY = "There is not enough memory. Try fewer rows or columns."
UNEXPECTED_ERROR = "askwood met an unexpected error. The terminal shows the details."


class Job:
    """Runs `function(staging_directory)` in a child process, and then commits its result.

    `function` must be picklable, and writes only in the staging directory. If it succeeds,
    `commit(result, staging_directory, notices)` runs in this process under `lock`.
    """

    def __init__(
        self,
        function: Callable[[Path], Any],
        commit: Callable[[Any, Path, list[dict[str, Any]]], None],
        parent_directory: Path,
        lock: threading.RLock,
    ) -> None:
        self.state = "running"  # then "done", "failed" or "cancelled"
        self._error: str | None = None
        self._progress: tuple[str, float | None] = ("Starting", None)
        self._start_time = time.monotonic()
        self._commit = commit
        self._lock = lock
        self._state_lock = threading.Lock()
        self._directory = Path(tempfile.mkdtemp(prefix=".job-", dir=parent_directory))
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_child, args=(function, self._directory, sender))
        with _block_interrupts():
            self._process.start()
        sender.close()
        self._monitor = threading.Thread(target=self._monitor_child, args=(receiver,), daemon=True)
        self._monitor.start()

    def get_status(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "error": self._error,
            "description": self._progress[0],
            "fraction": self._progress[1],
            "seconds": int(time.monotonic() - self._start_time),
        }

    def cancel(self) -> None:
        """Kill the child and delete its files. A finished job is unaffected."""
        with self._state_lock:
            if self.state != "running":
                return
            self.state = "cancelled"
            self._stop_child()
            shutil.rmtree(self._directory, ignore_errors=True)

    def _stop_child(self) -> None:
        if self._process.is_alive() and hasattr(os, "killpg"):
            with contextlib.suppress(OSError):  # the child has not made its process group yet
                os.killpg(self._process.pid or 0, signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def _monitor_child(self, receiver: Connection) -> None:
        kind = "error"
        payload: Any = "The work stopped unexpectedly, perhaps for lack of memory."
        with receiver, contextlib.suppress(EOFError, OSError):
            while (message := receiver.recv())[0] == "progress":
                self._progress = message[1]
            kind, payload = message
        with self._lock, self._state_lock:
            if self.state != "running":
                return
            self._stop_child()
            try:
                if kind == "result":
                    self._commit(payload[0], self._directory, payload[1])
                else:
                    self._error = payload
            except Exception as error:
                self._error = describe_exception(error)
            shutil.rmtree(self._directory, ignore_errors=True)
            self.state = "failed" if self._error else "done"


@contextlib.contextmanager
def _block_interrupts() -> Iterator[None]:
    """A child inherits the mask, so that Ctrl-C during its imports prints no traceback."""
    with contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def describe_exception(error: Exception) -> str:
    """Return the message for the page. An unexpected error's traceback is printed."""
    if isinstance(error, AskwoodError | OSError):
        return render_labels(str(error))
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    traceback.print_exception(error)
    return UNEXPECTED_ERROR


def _run_child(function: Callable[[Path], Any], directory: Path, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server stops its jobs
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # so that cancellation reaches this process's own children
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(200_000)  # as the command line does, to compile faster
    send_lock = threading.Lock()

    def send_progress(description: str, fraction: float | None) -> None:
        with send_lock:
            sender.send(("progress", (description, fraction)))

    try:
        with record_notices() as notices, report_progress_to(send_progress):
            result = function(directory)
        sender.send(("result", (result, notices)))
    except Exception as error:
        sender.send(("error", describe_exception(error)))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
