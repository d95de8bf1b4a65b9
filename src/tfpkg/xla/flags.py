"""The value of XLA_FLAGS, read as XLA reads it."""

from __future__ import annotations

import re
from pathlib import Path

from tfpkg.core.record import plain_record

VARIABLE = "XLA_FLAGS"
DATA_DIR = "--xla_gpu_cuda_data_dir"
BLANKS = " \t\r\n"

_MAX_FILE_BYTES = 1 << 20
# Quotes count only straight after the "=", and need not be closed.
_FLAG = re.compile(
    r"""[ \t\r\n]*(?:
        (?P<name>-[-\w]*=)(?: "(?P<double>(?:\\.|[^"])*+)"? | '(?P<single>[^']*)'? )
      | (?P<plain>-[^ \t\r\n]*)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


@plain_record
class Flag:
    name: str
    """The name includes its leading dashes."""
    value: str | None = None


@plain_record
class Flags:
    flags: tuple[Flag, ...] = ()
    dropped: str = ""
    """The text from the first word that is not a flag onwards. XLA silently ignores it."""
    unreadable: str = ""
    """Why the file that the value names can't be read."""

    @property
    def data_dir(self) -> str | None:
        """The value of the data dir flag. If the flag is repeated, the last one wins."""
        values = [f.value for f in self.flags if f.name == DATA_DIR and f.value is not None]
        return values[-1] if values else None


def names_a_file(value: str) -> bool:
    return bool(value) and not value.lstrip(BLANKS).startswith("-")


def parse_flags(text: str) -> Flags:
    flags = []
    at = 0
    while match := _FLAG.match(text, at):
        at = match.end()
        if match["plain"]:
            name, equals, value = match["plain"].partition("=")
            flags.append(Flag(name, value if equals else None))
        elif match["double"] is not None:
            flags.append(Flag(match["name"][:-1], re.sub(r"(?s)\\(.)", r"\1", match["double"])))
        else:
            flags.append(Flag(match["name"][:-1], match["single"]))
    return Flags(tuple(flags), text[at:].strip(BLANKS))


def read_flags_file(name: str) -> Flags:
    path = Path(name)
    try:
        # Opening a pipe would wait for a writer, and take its flags from the real reader.
        if path.exists() and not path.is_file() and not path.is_dir():
            return Flags()
        with path.open("rb") as stream:
            return parse_flags(stream.read(_MAX_FILE_BYTES).decode(errors="surrogateescape"))
    except IsADirectoryError:
        return Flags(dropped=name)
    except (OSError, ValueError) as error:
        return Flags(unreadable=getattr(error, "strerror", None) or str(error))


def data_dir_flag(folder: str) -> str:
    """The flag that sets XLA's data dir, quoted only where needed, as the scripts quote it."""
    if not any(blank in folder for blank in BLANKS):
        return f"{DATA_DIR}={folder}"
    quote = "'" if '"' in folder or "\\" in folder else '"'
    return f"{DATA_DIR}={quote}{folder}{quote}"
