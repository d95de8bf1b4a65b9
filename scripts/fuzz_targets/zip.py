"""Zip directories and members, links, and the metadata of jars."""

import io
import stat
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from tfpkg.containers.archives import open_archive
from tfpkg.containers.zip import Zip
from tfpkg.containers.zip_reader import ZipReader
from tfpkg.core.errors import TfpkgError
from tfpkg.ecosystems.jar import JarEcosystem

_MAX_SIZE = 1 << 24


def run(data: bytes) -> None:
    with tempfile.TemporaryFile(buffering=0) as file, suppress(TfpkgError):
        file.write(data)
        archive = ZipReader(file.fileno())
        for entry in archive.entries:
            if entry.size < _MAX_SIZE:
                assert sum(map(len, archive.chunks(entry))) == entry.size
        with open_archive(Path(f"/dev/fd/{file.fileno()}"), Zip()) as members:
            jar = JarEcosystem()
            jar.manifest({m.name: m.read() for m in members if jar.is_manifest_file(m.name)})


def _zipped(method: int, files: dict[str, str | bytes] | None = None) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in (files or {"a/b": "text " * 20, "é": ""}).items():
            archive.writestr(name, data)
        link = zipfile.ZipInfo("a/link")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "b")
    return buffer.getvalue()


def seeds() -> list[bytes]:
    plain = [_zipped(m) for m in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)]
    jar: dict[str, str | bytes] = {
        "META-INF/MANIFEST.MF": "Implementation-Title: a\r\n b\r\nBundle-Version: 1.0\r\n\r\n",
        "META-INF/maven/g/a/pom.properties": "artifactId=a\nversion=1\n",
    }
    nested = [_zipped(zipfile.ZIP_STORED, files) for files in (jar, {"inner.zip": plain[0]})]
    with patch.object(zipfile, "ZIP64_LIMIT", 10):
        return [*plain, *nested, _zipped(zipfile.ZIP_DEFLATED)]
