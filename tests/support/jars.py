"""Jars for tests, and a real JVM to load their libraries."""

import functools
import subprocess
import tempfile
import zipfile
from pathlib import Path

from support.build import _content

MANIFEST = "META-INF/MANIFEST.MF"
LINUX = "org/demo/native/linux-x86_64"

# It copies each library that is named into one folder, and loads those that end in "!".
_LOADER = """
import java.nio.file.*;

public class Load {
    public static void main(String[] arguments) throws Exception {
        Path folder = Paths.get(arguments[0]);
        for (int i = 1; i < arguments.length; i++) {
            String name = arguments[i].replace("!", "");
            Path file = folder.resolve(Paths.get(name).getFileName());
            Files.copy(ClassLoader.getSystemResourceAsStream(name), file);
            if (arguments[i].endsWith("!")) System.load(file.toString());
        }
    }
}
"""


def make_jar(path, files, name="demo", version="1.0"):
    manifest = f"Manifest-Version: 1.0\r\nImplementation-Title: {name}\r\n"
    manifest += f"Implementation-Version: {version}\r\n\r\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as jar:
        for member, value in ({MANIFEST: manifest} | files).items():
            jar.writestr(member, _content(value))
    return path


@functools.cache
def loader_class():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Load.java").write_text(_LOADER)
        subprocess.run(["javac", "Load.java"], cwd=folder, check=True)
        return Path(folder, "Load.class").read_bytes()


def jvm_error(jars, *resources):
    """What System.load says of the resources, in order, or "" if they load."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Load.class").write_bytes(loader_class())
        class_path = ":".join(map(str, [folder, *jars]))
        command = ["java", "-cp", class_path, "Load", folder, *resources]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 or "UnsatisfiedLinkError" in done.stderr, done.stderr
    return done.stderr if done.returncode else ""
