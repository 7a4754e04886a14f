"""Output that replaces earlier output only once it is whole, so that a full disk loses nothing."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(folder: Path, *, private: bool = False) -> Iterator[Path]:
    """Gives a folder to write files in. They move to `folder` if the block ends well, and else are gone.

    `private` is for files that name patients: only their owner can read them.
    """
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
