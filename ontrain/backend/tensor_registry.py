"""The record of every tensor that the backend holds."""

import logging
from collections.abc import Iterator

from ontrain.kernels.calls.views import Buffer, Kind

_log = logging.getLogger("ontrain")


class TensorRegistry:
    """Tensors by kind and name. A layer-scope tensor's name is `@operator-number`."""

    def __init__(self) -> None:
        self._tensors: dict[Kind, dict[tuple[str, str], Buffer]] = {kind: {} for kind in Kind}

    def register(self, buffer: Buffer, lifetime: str, program: str = "") -> None:
        """`program` names the pass that a short-lived tensor belongs to, if that is not the training step."""
        if (program, buffer.name) in self._tensors[buffer.kind]:
            raise ValueError(f"{buffer.kind} tensor {buffer.name} is registered twice")
        self._tensors[buffer.kind][program, buffer.name] = buffer
        owner, where = buffer.owner and f" for {buffer.owner}", program and f" ({program})"
        _log.debug(
            "register %s tensor%s: %s, %d bytes, %s%s", buffer.kind, owner, buffer.name, buffer.bytes, lifetime, where
        )

    def __iter__(self) -> Iterator[Buffer]:
        return (buffer for tensors in self._tensors.values() for buffer in tensors.values())
