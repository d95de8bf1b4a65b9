"""Makes a package with a given number of files, symbols or libraries, and prints its path.

It is a process of its own, because a child's peak memory starts at that of its parent.
"""

import subprocess
import sys
from pathlib import Path

from support.build import make_wheel
from support.macos import compile_macho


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
    last = link(folder / "libBBBBB.so", [".globl g\ng: .quad 0\n"], "-Wl,-soname,libBBBBB.so")
    needs = ["-Wl,--no-as-needed,-soname,libAAAAA.so,-rpath,$ORIGIN", "-L", folder, "-lBBBBB"]
    each = link(folder / "libAAAAA.so", [".globl fAAAAA\nfAAAAA: .quad 0\n"], "-nostdlib", *needs)
    return chain_of(each, last, count)


def with_macos_chain(folder, count):
    """For x86-64, where a file needs no signature, which renaming would spoil."""
    last = compile_macho(folder / "libBBBBB.dylib", "int g;", arch="x86_64")
    options = {"arch": "x86_64", "rpaths": ["@loader_path"]}
    each = compile_macho(folder / "libAAAAA.dylib", "int f;", last, **options)
    return chain_of(each, last, count)


def chain_of(each, last, count):
    """A folder of libraries that each need the next. They are copies of one, under other names."""
    folder = each.parent / "chain"
    (folder / "lib").mkdir(parents=True)
    for number in range(count + 1):
        data = (each if number < count else last).read_bytes().replace(b"AAAAA", b"%05d" % number)
        data = data.replace(b"BBBBB", b"%05d" % min(number + 1, count))
        (folder / f"lib/lib{number:05}{each.suffix}").write_bytes(data)
    return folder


def link(path, lines, *flags):
    command = ["gcc", "-shared", "-Wa,--noexecstack", "-o", path, "-x", "assembler", "-"]
    command += ["-x", "none", *flags]
    subprocess.run(command, input=".data\n" + "".join(lines), text=True, check=True)
    return path


if __name__ == "__main__":
    what, number, where = sys.argv[1:]
    makers = {"files": with_files, "symbols": with_symbols}
    makers |= {"chain": with_chain, "macos-chain": with_macos_chain}
    print(makers[what](Path(where), int(number)))
