"""GPUs, and the compiled code that a binary holds for them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tfpkg.core.record import plain_record

_TEGRA = frozenset({32, 53, 62, 72, 87, 101, 110})
_RENAMED = {101: 110}
"""CUDA 13 calls sm_110 what CUDA 12 called sm_101."""

DRIVER_LIBRARIES = frozenset({"libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"})
"""These come with NVIDIA's driver, and never in a package."""


class ImageKind(StrEnum):
    CUBIN = "cubin"
    PTX = "PTX"
    LTO = "LTO IR"


class Origin(StrEnum):
    """Where in the file a fatbin lies."""

    COMPILED = ".nv_fatbin"
    LINK_INPUT = "__nv_relfatbin"
    """Relocatable device code, as it was before the device link."""
    DATA = ".rodata"
    """Kernels that the program hands to the driver itself, as TensorFlow's MLIR kernels are."""


@dataclass(frozen=True, order=True)
class Image:
    kind: ImageKind
    architecture: int
    """75 for sm_75, 120 for sm_120."""
    suffix: str = ""
    """"a" for exactly this architecture, "f" for its family."""
    isa: str = ""
    """The version of PTX, such as "8.2"."""

    def __str__(self) -> str:
        prefix = {ImageKind.CUBIN: "sm_", ImageKind.PTX: "PTX ", ImageKind.LTO: "lto_"}[self.kind]
        return f"{prefix}{self.architecture}{self.suffix}"


@plain_record
class Fatbin:
    """A group of `count` fatbins that are alike. TensorFlow has 1,700, of half a dozen kinds."""

    origin: Origin
    images: tuple[Image, ...]
    has_code: bool = True
    """False for the empty fatbins from nvcc's device link or from a source file without kernels."""
    count: int = 1

    @property
    def launchable(self) -> bool:
        return self.has_code and self.origin is not Origin.LINK_INPUT


@plain_record
class Driver:
    cuda: tuple[int, int]
    """The newest CUDA release that it knows, such as (12, 4)."""
    version: str = ""
    """NVIDIA's own number for it, such as "550.54.15", if nvidia-smi told that."""

    def __str__(self) -> str:
        name = f"driver {self.version}" if self.version else "this machine's driver"
        return f"{name} (CUDA {self.cuda[0]}.{self.cuda[1]})"


@plain_record
class Gpu:
    architecture: int
    """86 for compute capability 8.6."""
    name: str = ""
    driver: Driver | None = None
    """Known only for a GPU of this machine."""

    @property
    def capability(self) -> str:
        return f"{self.architecture // 10}.{self.architecture % 10}"

    def __str__(self) -> str:
        if self.name:
            return f"{self.name} (compute capability {self.capability})"
        return f"compute capability {self.capability}"

    def runs(self, image: Image) -> bool:
        """Whether the driver can load a cubin as it is, or compile PTX, for this GPU."""
        own = _RENAMED.get(self.architecture, self.architecture)
        built = _RENAMED.get(image.architecture, image.architecture)
        if image.kind is ImageKind.LTO or built > own:
            return False
        # NVIDIA promises binary compatibility between minor versions for desktop parts only.
        if image.suffix == "a" or (image.kind is ImageKind.CUBIN and built in _TEGRA):
            return built == own
        return built // 10 == own // 10 or (image.kind is ImageKind.PTX and not image.suffix)
