"""Limits on how much of an untrusted package is read. Each is far above what TensorFlow needs."""

from tfpkg.core.errors import InputError

MAX_MEMBERS = 200_000
MAX_BINARIES = 10_000
MAX_ALL_SYMBOLS_BYTES = 256 << 20
MAX_NAME_BYTES = 4096
MAX_ALL_NAMES_BYTES = 32 << 20
MAX_METADATA_BYTES = 48 << 20
MAX_JSON_VALUES = 1_500_000
MAX_REQUIREMENTS = 5000
MAX_TEXT_BYTES = 16 << 20
MAX_KEPT_BYTES = 96 << 20
MAX_NESTING = 3
"""How many zip files or tarballs may lie around a package."""
MAX_FOLDER_DEPTH = 200
"""For a bundle, which is unpacked. Python removes a folder by recursion."""

_ALWAYS_ALLOWED_BYTES = 4 << 30
_MAX_UNPACKED_BYTES = 32 << 30
_MAX_EXPANSION = 100


def max_unpacked_bytes(archive_size: int) -> int:
    """The most that an archive of this size may unpack to.

    Real packages expand 3 to 10 times, so a small archive that claims far more is a bomb.
    """
    return min(max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * archive_size), _MAX_UNPACKED_BYTES)


def check_member_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(f"it is over the limit of {MAX_MEMBERS:,} members")


def check_metadata_size(name: str, size: int) -> None:
    if size > MAX_METADATA_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_METADATA_BYTES >> 20} MB for metadata")
