"""The version of an operator that a use of it needs. The numbers are TFLite's op_version.cc and runtime_version.cc."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from ontrain._startup import frozen


class Usage(NamedTuple):
    """An operator as an edited file has it."""

    inputs: Sequence[int]
    options: Mapping[str, Any]
    types: tuple[str, str]  # of the first two inputs
    scales: tuple[Sequence[float], Sequence[float], Sequence[float]]  # of those, and of the result
    rank: int  # of the first input

    @property
    def is_hybrid(self) -> bool:
        return self.types == ("float32", "int8")

    @property
    def is_hybrid_per_channel(self) -> bool:
        return self.is_hybrid and len(self.scales[1]) > 1

    @property
    def names_bias_type(self) -> bool:
        return self.types[0] == "int16" and bool(self.options.get("quantized_bias_type"))


@frozen
class Versions:
    """Only what an export can bring about need be listed: an operator that it leaves alone keeps its version."""

    releases: str = ""  # of the runtime, apart by spaces: the first that ran version 1, version 2 and so on
    by_type: Mapping[str, int] = field(default_factory=dict)  # the first to take each type; so it has that integer form
    features: Mapping[int, Callable[[Usage], object]] = field(default_factory=dict)  # whether a use needs each version

    def needed(self, usage: Usage) -> int:
        used = (version for version, is_used in self.features.items() if is_used(usage))
        dtype = usage.types[usage.types[0] == "int32"]  # an axis or a shape may come before the values
        return max([self.by_type.get(dtype, 1), *used])

    def with_type(self, dtype: str, version: int, release: str) -> "Versions":
        """Versions before it that are not listed count as being of the same release."""
        releases = self.releases.split()
        releases += [release] * (version - len(releases))
        releases[version - 1] = release
        return replace(self, releases=" ".join(releases), by_type={**self.by_type, dtype: version})

    def release(self, version: int) -> str | None:
        releases = self.releases.split()
        return releases[min(version, len(releases)) - 1] if releases else None
