"""Output folders that appear whole, or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ringsight.errors import OutputError
from ringsight.files import check_new_folder


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which becomes `path` only if the block succeeds."""
    check_new_folder(path)
    if path.resolve() == Path.cwd():
        raise OutputError("the output cannot be the current folder; name a new one")
    draft = path.resolve().with_name(f".draft-{secrets.token_hex(4)}")
    try:
        draft.mkdir()
        yield draft
        draft.rename(path.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
