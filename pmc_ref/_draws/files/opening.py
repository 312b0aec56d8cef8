"""Opening a file: its size limit, its compression, and what to say when it is damaged."""

import csv
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pmc_ref.errors import PMCError, Remedy

#: The most that one file may hold, after decompression.
MAX_BYTES = 2**30

NAME_ENCODING = Remedy("name its encoding, such as utf-16 or cp1252,", "encoding=")
#: What the libraries raise for a file that is missing, cut short, corrupt or encrypted.
_DAMAGE = (OSError, EOFError, OverflowError, RuntimeError, csv.Error, zipfile.error, zlib.error)


def suffix_of(path: Path) -> str:
    """Return the suffix that says what a file holds, and not how it is compressed."""
    return Path(re.sub(r"\.gz$|(?<=\.json)\.zip$", "", path.name.lower())).suffix


def check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise PMCError(
            f"{path} is over the limit of {MAX_BYTES // 2**20:,} MiB for one file; thin the "
            "draws, save fewer columns, or split it into a folder of chains"
        )


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """Return a file's text, up to the limit, which a pipe or a compressed file shows only now."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    blocks, size = [], 0
    with explained(path), opener(path, "rt", encoding=encoding) as file:
        while block := file.read(2**24):
            check_size(size := size + len(block), path)
            blocks.append(block)
    return "".join(blocks)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the errors of reading into one that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise PMCError(
            f"{path} is not text in the expected encoding ({error})",
            remedies=[Remedy("save it as UTF-8"), NAME_ENCODING],
        ) from None
    except _DAMAGE as error:
        raise PMCError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
