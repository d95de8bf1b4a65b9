"""Functions that libc has only since glibc 2.34, in a package that is meant for an older one."""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.auditing.base import Audit, Check, LinkedBinary, through
from tfpkg.core.findings import Finding, Result, Severity
from tfpkg.core.text import some
from tfpkg.model.link import Loaded
from tfpkg.platforms.linux.manylinux import Limit, runtime_limits, spell, split_version

_MERGED_IN = (2, 34)
# libpthread, libdl and libutil were merged too. But Python itself loads those, and the linker
# refuses a program that lacks a library.
_FORMER_HOMES = {
    "librt.so.1": """
        aio_cancel aio_cancel64 aio_error aio_error64 aio_fsync aio_fsync64 aio_init aio_read
        aio_read64 aio_return aio_return64 aio_suspend aio_suspend64 aio_write aio_write64
        lio_listio lio_listio64 __mq_open_2 mq_close mq_getattr mq_notify mq_open mq_receive mq_send
        mq_setattr mq_timedreceive mq_timedsend mq_unlink shm_open shm_unlink timer_create
        timer_delete timer_getoverrun timer_gettime timer_settime""",
    "libanl.so.1": "gai_cancel gai_error gai_suspend getaddrinfo_a",
    "libresolv.so.2": """
        __dn_comp __dn_expand __dn_skipname __res_dnok __res_hnok __res_mailok __res_mkquery
        __res_nmkquery __res_nquery __res_nquerydomain __res_nsearch __res_nsend __res_ownok
        __res_query __res_querydomain __res_search __res_send ns_name_compress ns_name_ntop
        ns_name_pack ns_name_pton ns_name_skip ns_name_uncompress ns_name_unpack""",
}
"""The functions that glibc 2.17 has only in each library, and that 2.36 has in libc."""
_MOVED = {home: frozenset(names.split()) for home, names in _FORMER_HOMES.items()}
_NEED_LIBRT = ("libcuda.so.1", "libGL.so.1")


def check(audit: Audit) -> Iterator[Result]:
    if audit.linker.sees_system or not runtime_limits([audit.package.metadata]):
        return
    for linked in audit.binaries:
        if linked.link.loads and not linked.binary.is_executable and not _is_helper(audit, linked):
            yield from _check_binary(audit, linked)


def _is_helper(audit: Audit, linked: LinkedBinary) -> bool:
    """Whether another binary needs it. It is then judged in the scope of that binary."""
    return linked.link.libraries[0].location in audit.needed


def _check_binary(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    machine = linked.binary.machine
    scope = [*audit.linker.global_scope(machine), *linked.link.libraries]
    present = {library.name for library in scope}
    if not present.isdisjoint(_NEED_LIBRT):
        present.add("librt.so.1")
    own = [
        library
        for library in linked.link.libraries
        if library.faults and audit.prefix.owner(library.location) is audit.package
    ]
    for home in sorted(_MOVED.keys() - present):
        for library in own:
            if (names := _taken_from(home, library, scope)) and not _needs_merged_glibc(scope):
                limit = runtime_limits(audit.prefix.members, machine)["GLIBC"]
                if limit.number < _MERGED_IN:
                    yield _finding(audit, linked, library, home, names, limit)


def _taken_from(home: str, library: Loaded, scope: list[Loaded]) -> list[str]:
    """The library's imports that only `home` used to define. A versioned one names its library."""
    if library.binary is None or not (moved := library.binary.dynamic.imported & _MOVED[home]):
        return []
    unversioned = (group for group in library.binary.dynamic.imports if not group.version)
    return [
        name
        for name in sorted(moved.intersection(n for group in unversioned for n in group.names))
        if not any(each.binary.dynamic.defines(name) for each in scope if each.binary)
    ]


def _needs_merged_glibc(scope: list[Loaded]) -> bool:
    needs = (need for each in scope if each.binary for need in each.binary.dynamic.version_needs)
    versions = filter(None, (split_version(need.version) for need in needs))
    return any(family == "GLIBC" and number >= _MERGED_IN for family, number in versions)


def _finding(
    audit: Audit, linked: LinkedBinary, library: Loaded, home: str, names: list[str], limit: Limit
) -> Finding:
    return audit.registry.rules["symbol-undefined"].at(
        linked.path,
        f"loads only with glibc {spell(_MERGED_IN)} or newer: it calls {some(names)}"
        f"{through(audit, linked, library.location)} and doesn't link {home}",
        causes=["some-machines"],
        subjects=names,
        details=[f"{limit.source} admits glibc {spell(limit.number)}, whose libc lacks them"],
        severity=Severity.WARNING,
        remedy=f"Link with -l{home.removeprefix('lib').partition('.')[0]}, and build on the oldest "
        "glibc that the package supports.",
        topic=home,
    )


# It has no rule of its own: it adds warnings to symbol-undefined.
CHECK = Check(rules=(), run=check, judges_links=True, platforms=("linux",))
