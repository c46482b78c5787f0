"""What can be wrong with a path, whatever the file's format."""

import errno
import os
import stat
from pathlib import Path


def printable(text: object) -> str:
    """For one line of a message: line breaks, control characters and a name's undecodable bytes are escaped."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def check_is_file(path: Path) -> None:
    """Opening a pipe would wait for a writer, and a device may never end."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        if os.path.islink(path):
            cause = f"it is a broken link to {printable(path.readlink())}"
            raise FileNotFoundError(errno.ENOENT, cause, str(path)) from None
        raise
    if not stat.S_ISREG(mode):
        found = "a folder" if stat.S_ISDIR(mode) else "a pipe, a socket or a device"
        raise ValueError(f"{printable(path)}: expected a file, got {found}")
