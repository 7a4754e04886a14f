"""The progress bar of the long commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the function that advances it by one."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda: None
        return
    # rich would otherwise send the results that a command prints to standard error too.
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        yield partial(progress.advance, progress.add_task(label, total=total))
