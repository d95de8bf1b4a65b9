"""Small libraries and packages, made from a few lines of source."""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SITE = "lib/python3.11/site-packages"


@dataclass(frozen=True)
class Symlink:
    target: str


def compile_library(path, source, *flags, compiler="gcc"):
    """`source` is C++ for a compiler whose name ends in ++, and C otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    language = "c++" if compiler.endswith("++") else "c"
    command = [compiler, "-shared", "-fPIC", "-o", path, "-x", language, "-", "-x", "none"]
    subprocess.run([*command, "-Wl,--no-as-needed", *flags], input=source.encode(), check=True)
    return path


def _content(value):
    if isinstance(value, Path):
        return value.read_bytes()
    return value.encode() if isinstance(value, str) else value


def make_wheel(folder, files, *, name="demo", version="1.0", requires=(), tag=None):
    """`files` maps each path to text, bytes or a Path."""
    tag = tag or "cp311-cp311-manylinux_2_36_x86_64"
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {path: _content(value) for path, value in files.items()}
    members[f"{stem}.dist-info/METADATA"] = (
        metadata + "".join(f"Requires-Dist: {line}\n" for line in requires)
    ).encode()
    members[f"{stem}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = ""
    for path, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(data)}\n"
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in members.items():
            archive.writestr(path, data)
    return wheel


def make_tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for path, value in files.items():
            member = tarfile.TarInfo(path)
            if isinstance(value, Symlink):
                member.type, member.linkname = tarfile.SYMTYPE, value.target
                archive.addfile(member)
            else:
                data = _content(value)
                member.size = len(data)
                member.mode = 0o755 if data.startswith((b"\x7fELF", b"#!")) else 0o644
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def make_conda(
    folder,
    files,
    *,
    name="demo",
    version="1.0",
    build="0",
    depends=(),
    constrains=(),
    placeholders=None,
    suffix=".conda",
    subdir="linux-64",
):
    """`files` may hold Symlinks too; `placeholders` maps a path to (prefix, "text" or "binary")."""
    paths = []
    for path, value in files.items():
        entry = {"_path": path, "path_type": "softlink"}
        if isinstance(value, Symlink):
            entry["size_in_bytes"] = len(value.target)
        else:
            data = _content(value)
            entry |= {"path_type": "hardlink", "size_in_bytes": len(data)}
            entry["sha256"] = hashlib.sha256(data).hexdigest()
        if path in (placeholders or {}):
            entry["prefix_placeholder"], entry["file_mode"] = placeholders[path]
        paths.append(entry)
    index = {"name": name, "version": version, "build": build, "build_number": 0}
    index |= {"depends": list(depends), "subdir": subdir}
    index |= {"constrains": list(constrains)} if constrains else {}
    info = {
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        "info/files": "".join(f"{path}\n" for path in files).encode(errors="surrogateescape"),
    }
    stem = f"{name}-{version}-{build}"
    folder.mkdir(parents=True, exist_ok=True)
    package = folder / (stem + suffix)
    if suffix == ".tar.bz2":
        package.write_bytes(make_tar(info | files, "w:bz2"))
        return package
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        archive.writestr(f"pkg-{stem}.tar.zst", zstd.compress(make_tar(files)))
        archive.writestr(f"info-{stem}.tar.zst", zstd.compress(make_tar(info)))
    return package


def run_tfpkg(*arguments, env=None, **options):
    """The real command in a process of its own. `env` adds to this process's variables."""
    command = [sys.executable, "-m", "tfpkg", *map(str, arguments)]
    variables = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, env=variables, **options)


def findings(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]
