"""What is known of the code signature of a Mach-O slice. Plain data, so that it can be cached."""

from __future__ import annotations

from tfpkg.core.record import plain_record


@plain_record(kw_only=True)
class PageHashes:
    """How one code directory's hashes compare with the pages that they stand for."""

    algorithm: str
    pages: int
    stale: int = 0
    first_stale: int = 0
    """The offset in the slice of the first page that doesn't match."""


@plain_record(kw_only=True)
class Signature:
    is_ad_hoc: bool = True
    """False if it has a certificate, so that only the certificate's owner can make it again."""
    directories: tuple[PageHashes, ...] = ()
    """The first is the one that macOS goes by: that with the strongest hash."""
    damage: str | None = None
    """Why the signature can't be read at all."""

    @property
    def is_valid(self) -> bool:
        return self.damage is None and not any(each.stale for each in self.directories)
