"""The calls into PyTorch that the workers make."""

import importlib
import os
import re
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Set, Tuple

KERNEL = re.compile(r"(?m)^(\w+)(?:\[alias\])?: (.*?)(?: :: .*)?$")
"""In the dispatcher's dump of an operator, a kernel's dispatch key and where it was registered."""
NOT_KERNELS = ("name", "schema", "debug")
FALLBACK = re.compile(r"(?m)^(\w+): (.*) \[backend fallback\]$")
WITHOUT_KERNELS = "aten::_version"
"""Its table shows the fallbacks, because it has no kernel for any one backend."""
CLASS = re.compile(r"__torch__\.torch\.classes\.(\w+)\.(\w+)")


class Registered(NamedTuple):
    ops: Set[str]
    kernels: Set[Tuple[str, str]]
    """Each one's description, and its origin, by which one that replaces another is told."""


class TorchSteps:
    """An imported PyTorch. Each step reports its progress by calling `note`."""

    def __init__(self, held_back: List[str], mapped_files: Callable[[], Set[str]]) -> None:
        self._mapped_files = mapped_files
        self.module: Any = importlib.import_module("torch")
        self.version = str(self.module.__version__)
        self._core = self.module._C
        self._own = self._registered()
        self.taken_names = sorted(self._own.ops | {op.partition("::")[0] for op in self._own.ops})
        self.mapped = mapped_files()

    def load(self, job: Dict[str, Any], note: Callable[..., None]) -> None:
        """Loads a library, and lists the operators and kernels that came with it."""
        note(step="load")
        # What the library's package has loaded before it isn't the library's.
        mapped = self._mapped_files()
        is_prepared = job["users"] and os.path.realpath(job["path"]) not in mapped
        before = self._registered() if is_prepared else self._own
        self._open(job["path"])
        note(step="listing")
        after = self._registered()
        note(
            loaded=True,
            ops=sorted(after.ops - before.ops),
            kernels=sorted({kernel for kernel, _ in after.kernels - before.kernels}),
            mapped=sorted(self._mapped_files() - self.mapped),
        )

    def declare(self, job: Dict[str, Any], note: Callable[..., None]) -> None:
        """Loads several libraries into one process, which ends if two of them clash."""
        note(step="load")
        for path in [*job["preloaded"], job["path"]]:
            self._open(path)
        note(loaded=True)

    def _open(self, path: str) -> None:
        try:
            self.module.ops.load_library(path)
        except OSError as error:  # Newer releases hide the loader's message behind their own.
            raise (error.__cause__ or error) from None

    def _registered(self) -> Registered:
        schemas = self._core._jit_get_all_schemas()
        ops = {f"{each.name}.{each.overload_name}".rstrip(".") for each in schemas}
        return Registered(ops, {*self._kernels(ops), *self._fallbacks(), *self._classes()})

    def _kernels(self, ops: Set[str]) -> Iterator[Tuple[str, str]]:
        # A kernel may come before its operator, which Python or another library then defines.
        for dump in [*map(self._core._dispatch_dump, ops), *self._ask("find_dangling_impls")]:
            op = dump.partition("\n")[0].partition(": ")[2]
            for key, origin in KERNEL.findall(dump):
                if key not in NOT_KERNELS:
                    yield f"{op} ({key})", origin

    def _fallbacks(self) -> Iterator[Tuple[str, str]]:
        for key, origin in FALLBACK.findall(self._ask("dump_table", WITHOUT_KERNELS)):
            yield f"any operator ({key})", origin

    def _classes(self) -> Iterator[Tuple[str, str]]:
        for method in getattr(self._core, "_jit_get_custom_class_schemas", list)():
            for namespace, name in CLASS.findall(str(method))[:1]:
                yield f"{namespace}::{name} (class)", ""

    def _ask(self, question: str, *arguments: str) -> Any:
        """The dispatcher's answer, which is empty in a release that can't be asked this."""
        return getattr(self._core, f"_dispatch_{question}", lambda *_: "")(*arguments)


Steps = TorchSteps
"""The name under which the worker looks for a framework's steps."""
