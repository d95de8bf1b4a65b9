"""A TensorFlow of one function for macOS, laid out like the real one, and ops for it."""

from support.fake_tensorflow import REGISTRY
from support.macos import compile_macho, stub_library

FRAMEWORK = "libtensorflow_framework.2.dylib"
REGISTERS = "__ZN10tensorflow12OpDefBuilderC1Ev"
ABSENT = "__ZN10tensorflow5TraceEi"


def framework_files(folder):
    source = f"{REGISTRY} tensorflow::OpDefBuilder::OpDefBuilder() {{}}"
    framework = compile_macho(folder / "tensorflow" / FRAMEWORK, source, language="c++")
    entry = compile_macho(
        folder / "tensorflow/python/_pywrap_tensorflow_internal.so",
        "void PyInit__pywrap_tensorflow_internal(void) {}",
        framework,
        rpaths=["@loader_path/.."],
    )
    (init := folder / "tensorflow/__init__.py").touch()
    return {str(file.relative_to(folder)): file for file in (framework, entry, init)}


def op_library(path, *flags, is_sound=True, source="", **options):
    """One that isn't sound wants ABSENT, which the framework lacks."""
    stub = stub_library(path.with_suffix(".tbd"), f"@rpath/{FRAMEWORK}", [REGISTERS, ABSENT])
    source += f"{REGISTRY} void registers() {{ tensorflow::OpDefBuilder op; }}"
    if not is_sound:
        source += "namespace tensorflow { void Trace(int); } void use() { tensorflow::Trace(1); }"
    library = compile_macho(path, source, stub, *flags, language="c++", **options)
    stub.unlink()
    return library
