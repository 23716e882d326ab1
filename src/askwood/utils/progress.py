"""Progress, as a bar within `enable_progress` or as calls within `report_progress_to`."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from askwood.utils.threads import check_cancelled

if TYPE_CHECKING:
    from rich.progress import Progress

ProgressCallback = Callable[[float], None]
ProgressListener = Callable[[str, float | None], None]  # a description and a completed fraction

_is_enabled: ContextVar[bool] = ContextVar("progress_enabled", default=False)
_visible_bars: list[Progress] = []
_active_listeners: list[ProgressListener] = []  # for threads, which do not inherit `_listener`
_step_counts: Counter[str] = Counter()
_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


@contextlib.contextmanager
def enable_progress(enabled: bool = True) -> Iterator[None]:
    token = _is_enabled.set(enabled)
    try:
        yield
    finally:
        _is_enabled.reset(token)


@contextlib.contextmanager
def report_progress_to(listener: ProgressListener | None) -> Iterator[None]:
    """Call `listener` in place of drawing a bar. The fraction is None between tracked steps."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def _track_for_listener(
    listener: ProgressListener, description: str, total: float
) -> Iterator[ProgressCallback]:
    lock = threading.Lock()
    completed = 0.0

    def advance(amount: float) -> None:
        nonlocal completed
        check_cancelled()
        with lock:
            completed += amount
            listener(description, min(completed / total, 1.0) if total else None)

    listener(description, 0.0)
    _active_listeners.append(listener)
    try:
        with report_progress_to(None):
            yield advance
    finally:
        _active_listeners.remove(listener)
    listener("Finishing", None)


@contextlib.contextmanager
def track_progress(description: str, total: float) -> Iterator[ProgressCallback]:
    """Yield a thread-safe callback that takes each completed amount of `total`.

    Only the outermost bar is shown. The callback also calls `check_cancelled`.
    """
    if listener := _listener.get():
        with _track_for_listener(listener, description, total) as callback:
            yield callback
        return
    if not _is_enabled.get():
        yield lambda amount: check_cancelled()
        return

    def advance(amount: float) -> None:
        check_cancelled()
        bar.advance(task, amount)

    with _show_bar() as bar, enable_progress(False):
        task = bar.add_task(description, total=total)
        yield advance


@contextlib.contextmanager
def show_activity(description: str, unit: str) -> Iterator[None]:
    """Show a bar without a total during one step, below the visible bar if there is one.

    It counts this process's steps of the same `description`, and any thread may call it.
    """
    if listener := _listener.get() or next(iter(_active_listeners), None):
        _step_counts[description] += 1
        listener(f"{description}: {unit} {_step_counts[description]}", None)
        yield
        return
    if not (_visible_bars or _is_enabled.get()):
        yield
        return
    _step_counts[description] += 1
    with contextlib.nullcontext(_visible_bars[-1]) if _visible_bars else _show_bar() as bar:
        task = bar.add_task(f"{description}: {unit} {_step_counts[description]}", total=None)
        try:
            yield
        finally:
            bar.remove_task(task)


@contextlib.contextmanager
def _show_bar() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_interactive
    )
    _visible_bars.append(bar)
    try:
        with bar:
            yield bar
    finally:
        _visible_bars.remove(bar)
