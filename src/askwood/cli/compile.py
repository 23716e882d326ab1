"""The `compile` command."""

import sys
from typing import Annotated

import typer


def compile(
    cpu: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A portable level, for an image that runs on other computers: x86-64-v2, "
            "x86-64-v3 (AVX2), x86-64-v4 (AVX-512) or generic. The default is this processor.",
        ),
    ] = None,
    n_jobs: Annotated[
        int | None, typer.Option("--jobs", min=1, help="Processes. The default is all cores.")
    ] = None,
) -> None:
    """Compile everything now, so that no later run has to."""
    from askwood.compilation.run import compile_kernels

    directory = compile_kernels(cpu, n_jobs)
    print(f"Compiled for {cpu or 'this computer'} in {directory}", file=sys.stderr)
