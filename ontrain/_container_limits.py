"""What a container or a batch system allows this process: the least over its own cgroup and all that lie above."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def cpu_quota(root: Path = _ROOT) -> float:
    """In cores; infinite if there is none."""
    quotas = [math.inf]
    for folder in _cgroups("cpu", root):
        for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
            with contextlib.suppress(ValueError):  # "max", or the other version's files
                quota, period = (int(word) for name in names for word in _read(folder / name).split())
                if quota > 0 and period > 0:
                    quotas.append(quota / period)
    return min(quotas)


def memory_limit(root: Path = _ROOT) -> float:
    """In bytes; infinite, or beyond any machine, if there is none."""
    words = []
    for folder in _cgroups("memory", root):
        words += [_read(folder / name).strip() for name in ("memory.max", "memory.limit_in_bytes")]
        # Version 1 also tells of the ancestors that a container cannot see.
        words += re.findall(r"(?m)^hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"))
    return min((int(word) for word in words if word.isdecimal()), default=math.inf)


def free_memory(root: Path = _ROOT) -> float:
    """The bytes that new processes could take without swapping; infinite where the system does not tell."""
    status = _read(root / "proc/meminfo") + _read(root / "proc/self/status")
    sizes = {name: 1024 * int(size) for name, size in re.findall(r"(?m)^(MemAvailable|VmRSS):\s*(\d+) kB", status)}
    return min(sizes.get("MemAvailable", math.inf), memory_limit(root) - sizes.get("VmRSS", 0))


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in every mounted hierarchy that may have `controller`."""
    own = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:\n]*):(.*)$", _read(root / "proc/self/cgroup")):
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _read(root / "proc/self/mountinfo"))
    for shown, mount_point, kind, options in mounts:
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            top = root / _unescaped(mount_point).lstrip("/")
            if (below := _path_below(top, PurePosixPath(_unescaped(shown)), own[kind])) is not None:
                yield from (top / each for each in (below, *below.parents))


def _path_below(top: Path, shown: PurePosixPath, own: PurePosixPath) -> PurePosixPath | None:
    """Where the cgroup `own` lies in a mount at `top` of the cgroup `shown`; None if it lies outside."""
    if own.is_relative_to(shown):
        below = own.relative_to(shown)
        return None if ".." in below.parts else below
    if set(shown.parts[1:]) != {".."}:
        return None
    # The mount is older than the cgroup namespace, which hides the names on the way down: look for this process.
    known = [part for part in own.parts[1:] if part != ".."]
    for folder in top.glob("/".join("*" * (shown.parts.count("..") - own.parts.count(".."))) or "*"):
        if str(os.getpid()) in _read(folder.joinpath(*known, "cgroup.procs")).split():
            return PurePosixPath(folder.relative_to(top), *known)
    return PurePosixPath()


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
