"""Output that replaces earlier output only once it is whole, so that a full disk loses nothing."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ABANDONED_S = 3600.0
"""A staging folder that has not changed for this long was left by a process that was killed."""


@contextmanager
def staged(folder: Path, *, private: bool = False) -> Iterator[Path]:
    """Gives a folder to write files in. They move to `folder` if the block ends well, and else are gone.

    `private` is for files that name patients: only their owner can read them.
    """
    _remove_abandoned(folder)
    # Not `tempfile`'s, which on Windows tries names without end in a folder that may not be written.
    staging = folder / f".unfinished-{secrets.token_hex(4)}"
    try:
        staging.mkdir(mode=0o700 if private else 0o777, parents=True)
        yield staging
        for file in sorted(staging.iterdir()):
            if private:
                file.chmod(0o600)
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    for staging in folder.glob(".unfinished-" + "[0-9a-f]" * 8):
        with suppress(OSError):  # its owner has just finished, or it is another user's
            if time.time() - staging.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(staging)
