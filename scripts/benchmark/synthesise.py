"""Makes a package with a given number of files, symbols or libraries, and prints its path.

It is a process of its own, because a child's peak memory starts at that of its parent.
"""

import subprocess
import sys
from pathlib import Path

from support.build import make_wheel


def with_files(folder, count):
    files = {f"demo/part{n % 100}/module{n}.py": f"VALUE = {n}\n" * 50 for n in range(count)}
    return make_wheel(folder, files)


def with_symbols(folder, count):
    """One library defines them all, and another needs each."""
    names = [f"_ZN10tensorflow9benchmark15Function{n:07}Ev" for n in range(count)]
    definitions = (f".globl {name}\n.type {name}, @object\n{name}: .quad 0\n" for name in names)
    provider = link(folder / "libprovider.so", definitions)
    needs = ["-L", folder, "-lprovider", "-Wl,-rpath,$ORIGIN"]
    user = link(folder / "libuser.so", (f".quad {name}\n" for name in names), *needs)
    return make_wheel(folder, {f"demo/{path.name}": path for path in (provider, user)})


def with_chain(folder, count):
    """A folder of libraries that each need the next. They are copies of one, under other names."""
    last = link(folder / "libBBBBB.so", [".globl g\ng: .quad 0\n"], "-Wl,-soname,libBBBBB.so")
    needs = ["-Wl,--no-as-needed,-soname,libAAAAA.so,-rpath,$ORIGIN", "-L", folder, "-lBBBBB"]
    each = link(folder / "libAAAAA.so", [".globl fAAAAA\nfAAAAA: .quad 0\n"], "-nostdlib", *needs)
    (folder / "chain/lib").mkdir(parents=True)
    for number in range(count + 1):
        data = (each if number < count else last).read_bytes().replace(b"AAAAA", b"%05d" % number)
        data = data.replace(b"BBBBB", b"%05d" % min(number + 1, count))
        (folder / f"chain/lib/lib{number:05}.so").write_bytes(data)
    return folder / "chain"


def link(path, lines, *flags):
    command = ["gcc", "-shared", "-Wa,--noexecstack", "-o", path, "-x", "assembler", "-"]
    command += ["-x", "none", *flags]
    subprocess.run(command, input=".data\n" + "".join(lines), text=True, check=True)
    return path


if __name__ == "__main__":
    what, number, where = sys.argv[1:]
    makers = {"files": with_files, "symbols": with_symbols, "chain": with_chain}
    print(makers[what](Path(where), int(number)))
