"""A package index and conda channels on loopback, and a small stand-in for TensorFlow."""

import base64
import hashlib
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.build import SITE, compile_library, make_conda, make_wheel
from tfpkg.api.run import Run

FRAMEWORK = "libtensorflow_framework.so.2"
TAG = "cp311-cp311-manylinux_2_17_x86_64"


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        # A request through a proxy has a whole URL for its path.
        self.path = urlsplit(self.path).path
        self.server.requests.append(self.path)
        login = self.server.login and f"Basic {base64.b64encode(self.server.login).decode()}"
        if login and self.headers["Authorization"] != login:
            return self.send_error(401)
        del self.headers["If-Modified-Since"]  # A test changes files within the second.
        return super().send_head()

    def log_message(self, *arguments):
        pass


class Registry:
    """An index at /simple, and a channel in each other folder."""

    def __init__(self, root, server, scheme):
        self.root, self.server = root, server
        self.url = f"{scheme}://127.0.0.1:{server.server_port}"

    @property
    def downloads(self):
        names = (path.rpartition("/")[2] for path in self.server.requests)
        return [name for name in names if name.endswith((".whl", ".conda", ".tar.gz"))]

    def wheel(self, name, version, files=None, *, tag=TAG, requires=(), attributes=""):
        folder = self.root / "simple" / name
        path = make_wheel(
            folder, files or {}, name=name, version=version, requires=requires, tag=tag
        )
        return self.link(path, attributes)

    def link(self, path, attributes=""):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        with (path.parent / "index.html").open("a") as page:
            page.write(f'<a href="{path.name}#sha256={digest}" {attributes}>{path.name}</a>\n')
        return path

    def conda(self, name, version, files=None, *, channel="conda-forge", **fields):
        return publish(self.root / channel, name, version, files, **fields)


def publish(channel, name, version, files=None, *, subdir="linux-64", depends=(), **fields):
    """`fields` change the channel's record only, as a repodata patch does."""
    record = {"name": name, "version": version, "build": fields.get("build", "0"), "subdir": subdir}
    listed = {"depends": depends, "constrains": fields.get("constrains", ())}
    path = make_conda(channel / subdir, files or {}, **listed, **record)
    record |= {"build_number": 0}
    record |= {"depends": list(fields.pop("patched", depends)), "size": path.stat().st_size}
    record |= {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()} | fields
    for folder in {subdir, "noarch"}:
        index = channel / folder / "repodata.json"
        index.parent.mkdir(exist_ok=True)
        empty = {"info": {"subdir": folder}, "packages.conda": {}, "v3": {"conda": {}}}
        document = json.loads(index.read_text()) if index.exists() else empty
        if folder == subdir:
            # CEP 48 keeps what older clients can't read under a key of its own.
            is_v3 = "extra_depends" in record or any("[" in spec for spec in record["depends"])
            records = document["v3"]["conda"] if is_v3 else document["packages.conda"]
            key = path.stem if is_v3 else path.name
            records[key] = {field: value for field, value in record.items() if value is not None}
        index.write_text(json.dumps(document))
    return path


def make_certificate(pem):
    """A key and a self-signed certificate for loopback, in one file."""
    command = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "rsa:2048",
        "-subj",
        f"/CN={pem.stem}",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    return pem


@contextmanager
def serve(root, certificate=None):
    root.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.requests, server.login = [], None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Registry(root, server, "https" if certificate else "http")
        finally:
            server.shutdown()


class Libraries:
    """A framework in an old and a new version, and ops that need one, the other or either."""

    def __init__(self, folder):
        def library(name, source, *flags, soname=None):
            flags = (f"-Wl,-soname,{soname or name}", *flags)
            return compile_library(folder / name, source, *flags)

        self.old = library("old.so", "void TF_Both(){} void TF_Old(){}", soname=FRAMEWORK)
        self.new = library("new.so", "void TF_Both(){} void TF_New(){}", soname=FRAMEWORK)
        rpath = "-Wl,-rpath,$ORIGIN/.."
        self.entry = library("_pywrap_tensorflow_internal.so", "int entry;", self.new, rpath)
        self.helper = library("libhelper.so", "void helper(){}")
        call = "void {0}(); void op(){{{0}();}}".format
        self.any_op = library("_any.so", call("TF_Both"), self.new)
        self.new_op = library("_new.so", call("TF_New"), self.new)
        rpath = "-Wl,-rpath,$ORIGIN/../helper:$ORIGIN/../../.."
        self.helped_op = library("_helped.so", call("helper"), self.helper, self.new, rpath)
        self.opener = library("_opener.so", "int x;", "-Wl,-rpath,$ORIGIN/../nvidia/cudnn/lib")

    def tensorflow(self, framework=None, *, conda=False):
        folder = f"{SITE}/tensorflow" if conda else "tensorflow"
        return {
            f"{folder}/__init__.py": "",
            f"{folder}/{FRAMEWORK}": framework or self.new,
            f"{folder}/python/{self.entry.name}": self.entry,
        }


def resolved(target, **options):
    """The labels of the packages that are read beside `target`."""
    with Run(**options) as run:
        return sorted(p.label for p in run.beside(run.target(str(target))) if p.files)


def target_file(given, **options):
    with Run(**options) as run:
        return run.target(given).source.rpartition("/")[2]
