"""Imports run one way, and each subject and each dangerous thing has one home."""

import ast
from collections import Counter
from pathlib import Path

import tfpkg

SOURCE = Path(tfpkg.__file__).parent
LAYERS = [
    *("_version", "core", "model", "containers", "ecosystems", "interfaces", "cxx"),
    *("platforms.preloads", "platforms.rpaths.lief_process", "platforms.unprovided"),
    *("platforms.linux.elf", "platforms.linux.edit", "platforms.linux.loader"),
    *("platforms.linux.manylinux", "shell", "cuda", "xla", "build_paths", "platforms"),
    *("frameworks", "reading", "sources", "auditing", "probe", "repair", "registry", "settings"),
    *("explaining", "report", "sweeping", "api", "cli", "__main__", ""),
]
INTERFACES = {"platforms.base", "frameworks.base", "reading.base", "auditing.base", "repair.base"}
INTERFACES |= {"auditing.cures"}
# These two lists may only shrink.
MAY_IMPORT_TENSORFLOW = {"registry", "cli.init"}
MAY_IMPORT_LINUX = {
    *("registry", "build_paths", "cuda.fatbin", "reading.sparse_copy"),
}
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}


def is_in(module, package):
    return f"{module}.".startswith(f"{package}.")


def layer(module):
    if any(is_in(module, interface) for interface in INTERFACES):
        return LAYERS.index("interfaces")
    named = [name for name in LAYERS if is_in(module, name)]
    assert named or module == "__init__", f"{module} is in no layer"
    return LAYERS.index(max(named, key=len, default=""))


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(package):
    """The modules outside a package of tfpkg that import from it."""
    return {
        module
        for module, tree in MODULES.items()
        if not is_in(module, package) and any(is_in(n, f"tfpkg.{package}") for n in imports(tree))
    }


def test_a_layer_imports_only_from_those_before_it():
    upward = [
        (module, name)
        for module, tree in MODULES.items()
        for name in imports(tree)
        if is_in(name, "tfpkg") and layer(name.removeprefix("tfpkg.")) > layer(module)
    ]
    assert not upward


def test_other_code_knows_tensorflow_only_as_a_framework():
    assert importers("frameworks.tensorflow") == MAY_IMPORT_TENSORFLOW
    assert len(MAY_IMPORT_TENSORFLOW) <= 5


def test_only_the_registry_knows_pytorch_and_macos():
    assert importers("frameworks.torch") == importers("platforms.macos") == {"registry"}


def test_other_code_knows_linux_only_as_a_platform():
    users = importers("platforms.linux")
    excused = {user: [p for p in MAY_IMPORT_LINUX if is_in(user, p)] for user in users}
    assert not [user for user, excuses in excused.items() if not excuses]
    assert {excuse for excuses in excused.values() for excuse in excuses} == MAY_IMPORT_LINUX


def test_no_folder_has_more_than_15_modules():
    sizes = Counter(module.rpartition(".")[0] for module in MODULES)
    assert max(sizes.values()) <= 15, sizes.most_common(1)


def test_no_two_classes_share_a_name():
    classes = (node for tree in MODULES.values() for node in tree.body)
    names = Counter(node.name for node in classes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_libraries_stay_in_their_homes():
    homes = {
        "lief": ["platforms.rpaths.lief_script"],
        "capstone": ["build_paths.x86_64"],
        "click": ["cli"],
        "rich": ["cli"],
        "distributed": ["sweeping.cluster", "sweeping.tasks"],
        "rattler": ["ecosystems.conda.specs", "sources.conda.channels"],
    }
    strays = [
        (module, name)
        for module, tree in MODULES.items()
        for name in imports(tree)
        if not any(is_in(module, home) for home in homes.get(name.partition(".")[0], [module]))
    ]
    assert not strays


def test_only_the_command_prints_or_exits():
    offenders = [
        module
        for module, tree in MODULES.items()
        if not is_in(module, "cli") and ".child." not in module
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("print", "sys.exit", "SystemExit")
    ]
    assert not offenders


def test_no_module_hides_a_public_name():
    """Importing a module named tfpkg.audit would replace the function of that name."""
    assert not {module.partition(".")[0] for module in MODULES} & set(tfpkg.__all__)
