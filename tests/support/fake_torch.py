"""A PyTorch of a few functions, laid out and linked like the real one, and ops for it."""

from support.build import SITE, Symlink, compile_library, make_conda, make_wheel

REGISTRY = "namespace torch { struct Library { Library(); }; }\n"
REGISTERS = f"{REGISTRY} static torch::Library ops;\n"
ENTRY = "_C.cpython-311-x86_64-linux-gnu.so"
CUDA_RUNTIME = "nvidia/cuda_runtime/lib"

_INIT = """import ctypes, os
here = os.path.dirname(__file__)
ctypes.CDLL(f"{here}/lib/libtorch_global_deps.so", ctypes.RTLD_GLOBAL)
ctypes.CDLL(f"{here}/%s")
"""


def library(folder, name, source="", *flags):
    return compile_library(folder / name, source, f"-Wl,-soname,{name}", *flags, compiler="g++")


def torch_files(folder, source="", *flags, cudart=None):
    """With `cudart`, the soname of CUDA's runtime, it is a CUDA build that doesn't ship that."""
    rpath = f"-Wl,-rpath,$ORIGIN:$ORIGIN/../../{CUDA_RUNTIME}"
    c10 = library(folder, "libc10.so")
    definitions = f"{REGISTRY} torch::Library::Library() {{}}\n{source}"
    core = [c10, library(folder, "libtorch_cpu.so", definitions, c10, rpath, *flags)]
    shared = [library(folder, "libblas.so", "int sgemm;")]
    if cudart:
        runtime = library(folder, cudart, 'extern "C" void cudaFree() {}')
        core.append(library(folder, "libtorch_cuda.so", "", runtime, rpath))
    bindings = library(folder, "libtorch_python.so", "", *core, rpath)
    deps = library(folder, "libtorch_global_deps.so", "", *shared, rpath)
    entry = compile_library(
        folder / ENTRY, "void PyInit__C() {}", bindings, "-Wl,-rpath,$ORIGIN/lib"
    )
    files = {f"torch/lib/{each.name}": each for each in (*core, *shared, bindings, deps)}
    return files | {f"torch/{ENTRY}": entry, "torch/__init__.py": _INIT % ENTRY}


def torch_wheel(folder, source="", *flags, version="2.5.1", cudart=None):
    files = torch_files(folder, source, *flags, cudart=cudart)
    requires = ["typing-extensions", *["nvidia-cuda-runtime-cu12"] * bool(cudart)]
    return make_wheel(folder, files, name="torch", version=version, requires=requires)


def torch_conda(folder, source="", version="2.5.1"):
    """pytorch and libtorch. The libraries lie in lib/, and the Python package links to them."""
    python, cxx = {}, {}
    for path, content in torch_files(folder, source).items():
        name = path.removeprefix("torch/lib/")
        if name == path:
            python[f"{SITE}/{path}"] = content
            continue
        python[f"{SITE}/{path}"] = Symlink(f"../../../../{name}")
        (python if "python" in name else cxx)[f"lib/{name}"] = content
    options = {"version": version, "build": "cpu_0"}
    return [
        make_conda(folder, python, name="pytorch", depends=[f"libtorch {version}"], **options),
        make_conda(folder, cxx, name="libtorch", **options),
    ]


def torch_op(folder, source="", *flags, name="_ops.so", needs=("libtorch_cpu.so",)):
    """Linked against empty libraries of the right names, as linkers allow."""
    stubs = (library(folder / "stubs", each) for each in needs)
    return library(folder, name, source, *stubs, *flags)
