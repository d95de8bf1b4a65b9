"""Small frameworks and ops for macOS, and a package with ops for two frameworks."""

from support.build import SITE, Symlink
from support.fake_torch import REGISTERS, library, torch_files, torch_op
from support.macos import compile_macho, make_fat

DYLIB = "libtensorflow_framework.2.dylib"
ARM, INTEL, BOTH = (
    f"cp311-cp311-macosx_{tag}" for tag in ("12_0_arm64", "10_15_x86_64", "10_15_universal2")
)


class MacLibraries:
    """Like `Libraries`, with each file for "arm64", for "x86_64" and "fat"."""

    def __init__(self, folder):
        self._folder = folder

    def framework(self, which, arch="arm64"):
        return self._library(which, DYLIB, f"void TF_Both(){{}} void TF_{which}(){{}}", arch)

    def op(self, arch="arm64"):
        """It loads on the framework "New", and not on "Old"."""
        source = "void TF_New(); void op(){TF_New();}"
        return self._library("op", "_ops.so", source, arch, lambda a: self.framework("New", a))

    def tensorflow(self, which="New", arch="arm64", *, conda=False):
        name, folder = "_pywrap_tensorflow_internal.so", f"{SITE}/" * conda + "tensorflow"
        entry = self._library(
            "entry", name, "int entry;", arch, lambda a: self.framework("New", a), "@loader_path/.."
        )
        files = {"__init__.py": "", DYLIB: self.framework(which, arch), f"python/{name}": entry}
        return {f"{folder}/{path}": content for path, content in files.items()}

    def _library(self, key, name, source, arch, linked=None, *rpaths):
        path = self._folder / key / arch / name
        if path.exists():
            return path
        if arch == "fat":
            slices = (self._library(key, name, source, a, linked, *rpaths) for a in _ARCHES)
            return make_fat(path, *slices)
        flags = [linked(arch)] if linked else []
        return compile_macho(path, source, *flags, arch=arch, rpaths=rpaths, minos="11.0")


_ARCHES = ("arm64", "x86_64")


class TorchLibraries:
    """PyTorch in an old and a new version and for CUDA, and ops that need the new one."""

    def __init__(self, folder):
        added = "namespace at { void added() {} }"
        self.old = torch_files(folder / "old")
        self.new = torch_files(folder / "new", added)
        self.cuda = torch_files(folder / "cuda", added, cudart="libcudart.so.12")
        self.cudart = folder / "cuda/libcudart.so.12"
        source = f"{REGISTERS} namespace at {{ void added(); }} void op() {{ at::added(); }}"
        self.op = torch_op(folder, source, name="_pt.so")
        gpu = f'{source} extern "C" void cudaFree(); void gpu() {{ cudaFree(); }}'
        self.cuda_op = torch_op(folder, gpu, self.cudart, name="_cuda.so")
        needs = ("libtorch_cpu.so", "libtorch_python.so")
        self.bindings = torch_op(folder, source, name="_bindings.so", needs=needs)
        self.cudnn = library(folder, "libcudnn.so.9")

    @staticmethod
    def for_conda(files):
        """The files of pytorch and of libtorch, which split them as conda-forge's do."""
        python, cxx = {}, {}
        for path, content in files.items():
            name = path.removeprefix("torch/lib/")
            python[f"{SITE}/{path}"] = content if name == path else Symlink(f"../../../../{name}")
            if name != path:
                (python if "python" in name else cxx)[f"lib/{name}"] = content
        return python, cxx
