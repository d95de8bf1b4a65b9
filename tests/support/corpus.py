"""Real packages, downloaded once by name and checked by hash.

`python -m support.corpus PREFIX...` prints the paths of those whose names start so.
"""

import csv
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from fcntl import LOCK_EX, flock
from pathlib import Path

CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
STORE = Path(os.environ.get("TFPKG_CORPUS") or CACHE_HOME / "tfpkg-corpus")
MANYLINUX = ["manylinux1", "manylinux2010", "manylinux2014", "manylinux_2_27", "manylinux_2_28"]


def table(name):
    with Path(__file__).with_name(name).open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


@contextmanager
def locked(name):
    """Parallel test workers share the store."""
    STORE.mkdir(parents=True, exist_ok=True)
    with (STORE / f".{name}.lock").open("w") as lock:
        flock(lock, LOCK_EX)
        yield


def real_package(prefix):
    """The one file of the packages*.tsv tables whose name starts with `prefix`.

    A wheel for macOS counts only if the prefix fits no other file.
    """
    tables = sorted(Path(__file__).parent.glob("packages*.tsv"))
    rows = [row for path in tables for row in table(path.name) if row["file"].startswith(prefix)]
    [row] = [row for row in rows if "macosx" not in row["file"]] or rows
    path = STORE / row["file"]
    with locked(row["file"]):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=STORE) as folder:
                fresh = Path(folder, row["file"])
                (_download_wheel if fresh.suffix == ".whl" else _download_conda)(row, fresh)
                with fresh.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
                assert digest == row["sha256"], f"{row['file']} came with another hash"
                fresh.rename(path)
    return path


def _download_wheel(row, path):
    machine = "aarch64" if "aarch64" in row["file"] else "x86_64"
    pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:"]
    tags = [row["platform"]] if row.get("platform") else [f"{tag}_{machine}" for tag in MANYLINUX]
    wanted = [f"--platform={tag}" for tag in tags]
    wanted += [f"--python-version={row['python']}", row["spec"]]
    subprocess.run([*pip, "--dest", path.parent, *wanted], check=True, stdout=sys.stderr)


def _download_conda(row, path):
    search = ["micromamba", "search", "--json", "--channel=conda-forge", row["spec"]]
    search += [f"--platform={row.get('platform') or 'linux-64'}"]
    offered = json.loads(subprocess.check_output(search))["result"]["pkgs"]
    urllib.request.urlretrieve(next(r["url"] for r in offered if r["fn"] == path.name), path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(real_package(argument))
