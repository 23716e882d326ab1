"""Connecting to a Dask scheduler by its address."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator

from askwood.distributed.errors import ClusterError
from askwood.distributed.mapper import DaskMapper
from askwood.utils.errors import AskwoodError

CONNECT_TIMEOUT_SECONDS = 5.0


@contextlib.contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[DaskMapper | None]:
    """Yield a mapper for the scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError as error:
        raise AskwoodError("A scheduler needs Dask: pip install 'askwood[dask]'.") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address!r}: {str(error).rstrip('.')}. "
            "Check that it is running, and give the address it printed, as tcp://HOST:PORT."
        ) from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # Dask logs a lost scheduler verbosely
        specs = client.run(importlib.util.find_spec, "askwood")
        specs["the scheduler"] = client.run_on_scheduler(importlib.util.find_spec, "askwood")
        if missing_hosts := [host for host, spec in specs.items() if spec is None]:
            raise AskwoodError(
                f"askwood is not installed on {missing_hosts[0]}. Install it there too."
            )
        yield DaskMapper(client)
