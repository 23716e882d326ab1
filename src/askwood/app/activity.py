"""The library's progress within the running request handler, for a page that waits on it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from askwood.app.messages import COMPILING
from askwood.utils.progress import report_progress_to


class Activity:
    """Written by the handler thread, and read by any other without a lock."""

    def __init__(self) -> None:
        self._description = ""

    @contextlib.contextmanager
    def record_progress(self) -> Iterator[None]:
        def set_description(description: str, fraction: float | None) -> None:
            self._description = description

        try:
            with report_progress_to(set_description):
                yield
        finally:
            self._description = ""

    def get_status(self) -> dict[str, Any]:
        description = self._description
        return {"description": description, "is_compiling": description.startswith(COMPILING)}
