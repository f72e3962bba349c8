"""For scripts that spell out `onert.experimental.train`."""

from ontrain import onert as train

__all__ = ["train"]
