"""Writes output in a staging folder first, so that a failure such as a full disk keeps the earlier output."""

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
    """Give a folder to write files in. They move to `folder` if the block succeeds, and are deleted if not.

    Set `private` for files that name patients, so that only their owner can read them.
    """
    _remove_abandoned(folder)
    # `tempfile` is not used: on Windows it tries names without end in a folder that cannot be written.
    staging = folder / f".unfinished-{secrets.token_hex(4)}"
    try:
        staging.mkdir(mode=0o700 if private else 0o777, parents=True)
        yield staging
        for file in sorted(each for each in staging.rglob("*") if each.is_file()):
            if private:
                file.chmod(0o600)
            moved = folder / file.relative_to(staging)
            moved.parent.mkdir(parents=True, exist_ok=True)
            file.replace(moved)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    for staging in folder.glob(".unfinished-" + "[0-9a-f]" * 8):
        with suppress(OSError):  # Its owner may have just finished, or it may be another user's.
            if time.time() - staging.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(staging)
