"""The processor that code is generated for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """An LLVM triple, CPU name and feature list, and what the compiler derives from them."""

    triple: str
    cpu: str
    features: frozenset[str]  # The enabled ones, such as "avx2", without LLVM's plus sign.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def has_cheap_masks(self) -> bool:
        return "avx512bw" in self.features
