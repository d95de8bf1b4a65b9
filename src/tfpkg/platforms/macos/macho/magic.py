"""How a Mach-O file starts. Every run needs this, and most need no more of the format."""

from __future__ import annotations

MAGIC = b"\xcf\xfa\xed\xfe"
"""That of a 64-bit little-endian slice."""
_OTHER_MAGICS = (b"\xce\xfa\xed\xfe", b"\xfe\xed\xfa\xcf", b"\xfe\xed\xfa\xce")
FAT_MAGIC, FAT_MAGIC_64 = b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"
MAX_SLICES = 44
"""Java's class files start like a fat file, but with a version of 45 or more as the count."""


def is_macho(head: bytes) -> bool:
    if head.startswith((FAT_MAGIC, FAT_MAGIC_64)):
        return len(head) >= 8 and 0 < int.from_bytes(head[4:8]) <= MAX_SLICES
    return head.startswith((MAGIC, *_OTHER_MAGICS))
