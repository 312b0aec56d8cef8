"""Writing a file so that it replaces the old one whole, or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def replacing(path: str | os.PathLike[str], *, binary: bool = False) -> Iterator[IO[Any]]:
    """Yield a file, for UTF-8 text or for bytes, that becomes `path` if the block finishes.

    A symbolic link is followed, and an old file's permissions are kept. A device or a pipe, such
    as ``/dev/stdout``, cannot be replaced, and is written directly.
    """
    kind = "b" if binary else ""
    text: dict[str, Any] = {} if binary else {"encoding": "utf-8", "newline": ""}
    try:
        if _is_stream(Path(path)):
            with open(path, "a" + kind, **text) as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        # Renaming is atomic only within a folder. Readers of a folder skip names with a dot.
        draft = target.with_name(f".pmc-ref-{secrets.token_hex(8)}.tmp")
        try:
            with open(draft, "x" + kind, **text) as file:
                if target.exists():
                    os.close(os.open(target, os.O_WRONLY))  # a read-only file stays as it is
                    draft.chmod(stat.S_IMODE(target.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())  # a full disk may show only now
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno:
            error.filename = os.fspath(path)  # and not the draft's
        raise


def _is_stream(path: Path) -> bool:
    """Tell a device, a pipe or an open descriptor, even one that the shell has sent to a file."""
    descriptor = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return descriptor or (path.exists() and not path.is_file())
