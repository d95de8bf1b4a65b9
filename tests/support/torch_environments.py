"""Real environments with PyTorch, and op libraries that compile in a blink for them."""

import subprocess

from support.build import compile_library
from support.environments import shared_environment

BUILDS = {"2.10.0": "cpu_generic_py311_hf96630c_3", "2.5.1": "cpu_generic_py311_h41d1b62_17"}

# PyTorch's headers take seconds to compile, so every library links this one object.
REGISTRAR = """
#include <torch/library.h>
static int64_t answer() { return 42; }
static torch::Library* block(torch::Library::Kind kind, const char* name) {
  return new torch::Library(kind, name, std::nullopt, __FILE__, __LINE__);
}
extern "C" {
torch::Library* library(const char* name) { return block(torch::Library::DEF, name); }
torch::Library* fragment(const char* name) { return block(torch::Library::FRAGMENT, name); }
void op(torch::Library* block, const char* name) { block->def(name, &answer); }
void kernel(const char* space, const char* name) {
  auto kind = torch::Library::IMPL;
  (new torch::Library(kind, space, c10::DispatchKey::CPU, __FILE__, __LINE__))->impl(name, &answer);
}
}
"""
DECLARATIONS = """
void *library(const char*), *fragment(const char*);
void op(void*, const char*), kernel(const char*, const char*);
"""


def conda_torch(version):
    specs = ("python=3.11", f"pytorch={version}={BUILDS[version]}", "numpy")
    return shared_environment(f"torch-{version}", conda=specs)


def conda_tensorflow_and_torch():
    specs = ("python=3.11", "tensorflow=2.19.1=cpu*", "pytorch=2.10.0=cpu_generic*")
    return shared_environment("conda-tf-torch", conda=specs)


def op_compiler(environment, folder):
    """Returns a function that compiles an op library, given the C code that it runs on loading."""
    registrar, lib = folder / "registrar.o", environment / "lib"
    flags = ["-std=c++17", "-fPIC", "-fvisibility=hidden", f"-I{environment}/include"]
    command = ["g++", *flags, "-c", "-xc++", "-", "-o", registrar]
    subprocess.run(command, input=REGISTRAR.encode(), check=True)

    def compile_op(path, on_load, *flags, source=""):
        constructor = f"__attribute__((constructor)) static void on_load(void) {{ {on_load}; }}"
        linking = (registrar, f"-L{lib}", "-ltorch_cpu", "-lc10", "-l:libstdc++.so.6")
        return compile_library(path, DECLARATIONS + source + constructor, *linking, *flags)

    return compile_op
