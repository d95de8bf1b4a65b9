"""With this folder on PYTHONPATH, every Python lacks what macOS lacks, and says that it is one.

It is no Mac: the kernel, the file system and the compiled dependencies are still Linux's.
"""

import _socket
import builtins
import ctypes
import errno
import fcntl
import importlib
import io
import mmap
import os
import platform
import re
import resource
import select
import signal
import sys
import sysconfig
import types

LINUX_NAMES = {
    os: r"sched_[gs]et(affinity|param|scheduler)|\w+xattr|memfd_create|MFD_\w+|posix_fa\w+|pipe2"
    r"|POSIX_FADV_\w+|copy_file_range|splice|eventfd\w*|pidfd_open|getrandom|fdatasync|waitid"
    r"|[gs]etres[ug]id|unshare|setns|ST_NO(EXEC|DEV|ATIME)|O_(TMPFILE|PATH|DIRECT|NOATIME)",
    fcntl: r"F_(ADD|GET)_SEALS|F_SEAL_\w+|F_[GS]ETPIPE_SZ|FICLONE\w*",
    mmap: r"MAP_(POPULATE|STACK|DENYWRITE)|MADV_(\w*HUGEPAGE|DONT(FORK|DUMP)|REMOVE|\w*MERGEABLE)",
    resource: r"prlimit|RUSAGE_THREAD|RLIMIT_(MSGQUEUE|NICE|RTPRIO|RTTIME|SIGPENDING)",
    select: r"epoll|EPOLL\w+",
    signal: r"SIGRT(MIN|MAX)|SIGPWR|pidfd_send_signal|sigtimedwait|sigwaitinfo",
    _socket: r"SOCK_(CLOEXEC|NONBLOCK)|SO_PEERCRED|MSG_CMSG_CLOEXEC",
}
LINUX_FILES = re.compile(r"/(proc|sys)(/|$)|/etc/ld\.so\.")
DEMANGLER = os.environ.get("PRETEND_LIBCXXABI", "libstdc++.so.6")


def on_mac_files(function, opens):
    def wrapper(path=".", *arguments, **options):
        name = "" if isinstance(path, int) else os.fsdecode(path)
        if LINUX_FILES.match(name):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if opens and name.startswith("/dev/fd/"):  # There, this shares the descriptor's offset.
            copy = os.dup(int(name.removeprefix("/dev/fd/")))
            return copy if function.__module__ == "posix" else function(copy, *arguments, **options)
        return function(path, *arguments, **options)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in able:
            able.add(wrapper)
    return wrapper


def open_library(self, name, *arguments, real=ctypes.CDLL.__init__, **options):
    if name and re.fullmatch(r"lib[\w+]+\.so[.\d]*", str(name)):
        raise OSError(f"dlopen({name}, 0x0006): tried: '{name}' (no such file)")
    real(self, DEMANGLER if str(name).endswith("libc++abi.dylib") else name, *arguments, **options)


sysconfig.get_config_vars()  # The name of its module depends on sys.platform.
for module, pattern in LINUX_NAMES.items():
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
importlib.import_module("capstone")  # It picks its library by sys.platform.
builtins.open = io.open = on_mac_files(io.open, opens=True)
for name in ("open", "stat", "lstat", "listdir", "scandir", "readlink"):
    setattr(os, name, on_mac_files(getattr(os, name), opens=name == "open"))
ctypes.CDLL.__init__ = open_library
sys.modules["_scproxy"] = types.SimpleNamespace(_get_proxies=dict, _get_proxy_settings=dict)
sys.platform = "darwin"
os.uname = lambda real=os.uname_result: real(("Darwin", "mac", "24.4.0", "Darwin", "arm64"))
platform.mac_ver = lambda: ("15.4", ("", "", ""), "arm64")
platform._uname_cache = None
