"""Limits are read from made-up trees that stand for /proc and /sys."""

import math
import os

import pytest

from ontrain import _container_limits
from ontrain.backend import strategy
from ontrain.kernels.machine import cores

GIB = 2**30
UNIFIED = [("/", "/sys/fs/cgroup", "cgroup2", "rw,nsdelegate")]
SPLIT = [
    ("/", "/sys/fs/cgroup/cpuset", "cgroup", "rw,cpuset"),
    ("/", "/sys/fs/cgroup/cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
    ("/", "/sys/fs/cgroup/memory", "cgroup", "rw,memory"),
]


def second(cores, size):
    return {"cpu.max": f"{int(cores * 50000) if cores else 'max'} 50000", "memory.max": size or "max"}


def first(cores=None, size=None):
    quota = {"cpu.cfs_quota_us": int(cores * 100000) if cores else -1, "cpu.cfs_period_us": 100000}
    return quota | {"memory.limit_in_bytes": size or 2**63 - 4096}


# The lines of /proc/self/cgroup, the mounts, each folder's files, and then the cores and bytes that they allow.
TREES = {
    "each limit from another ancestor": (
        ["0::/jobs/job:7/step/task"],
        UNIFIED,
        {
            "sys/fs/cgroup/jobs": second(8, GIB),
            "sys/fs/cgroup/jobs/job:7": second(1.5, 4 * GIB),
            "sys/fs/cgroup/jobs/job:7/step/task": second(None, None),
            "sys/fs/cgroup/jobs/other": second(0.1, 1000),
            "sys/fs/cgroup/jobs/job:7/step/task/child": second(0.1, 1000),
        },
        (1.5, GIB),
    ),
    "a namespace's root": (["0::/"], UNIFIED, {"sys/fs/cgroup": second(2, GIB)}, (2, GIB)),
    "no limit": (["0::/a"], UNIFIED, {"sys/fs/cgroup/a": second(None, None)}, (math.inf, math.inf)),
    "version 1, with a path for each controller": (
        ["5:cpuset:/other", "4:cpu,cpuacct:/a/b", "3:memory:/c/d", "1:name=systemd:/other"],
        SPLIT,
        {
            "sys/fs/cgroup/cpu,cpuacct/a": first(3),
            "sys/fs/cgroup/cpu,cpuacct/a/b": first(),
            "sys/fs/cgroup/cpu,cpuacct/other": first(0.1),
            "sys/fs/cgroup/memory/c": first(size=2 * GIB),
            "sys/fs/cgroup/memory/c/d": first(size=GIB),
        },
        (3, GIB),
    ),
    "hybrid": (
        ["4:cpu,cpuacct:/a", "0::/b"],
        [*SPLIT[:2], ("/", "/sys/fs/cgroup/unified", "cgroup2", "rw")],
        {"sys/fs/cgroup/cpu,cpuacct/a": first(0.5), "sys/fs/cgroup/unified/b": {"memory.max": GIB}},
        (0.5, GIB),
    ),
    "a mount of the container's own cgroup, under a hidden ancestor": (
        ["4:cpu,memory:/pods/box/inner"],
        [("/pods/box", "/sys/fs/cgroup/both", "cgroup", "ro,cpu,memory")],
        {
            "sys/fs/cgroup/both": first(4, 8 * GIB) | {"memory.stat": f"rss 5\nhierarchical_memory_limit {GIB}"},
            "sys/fs/cgroup/both/inner": first(2),
        },
        (2, GIB),
    ),
    "an odd mount point, beside a mount of someone else's cgroup": (
        ["0::/my job"],
        [("/my", "/mnt/theirs", "cgroup2", "rw"), ("/", r"/mnt/control\040groups", "cgroup2", "rw")],
        {"mnt/theirs": second(0.1, 1000), "mnt/control groups/my job": second(2, GIB)},
        (2, GIB),
    ),
    "a mount that is older than the namespace": (
        ["0::/inner"],
        [("/../..", "/sys/fs/cgroup", "cgroup2", "rw")],
        {
            "sys/fs/cgroup/a/other/inner": second(0.1, 1000) | {"cgroup.procs": os.getpid() + 1},
            "sys/fs/cgroup/a/own/inner": second(2, None) | {"cgroup.procs": os.getpid()},
            "sys/fs/cgroup/a": second(None, GIB),
        },
        (2, GIB),
    ),
    "a process outside its namespace": (["0::/../b"], UNIFIED, {"sys/fs/cgroup": second(1, GIB)}, (math.inf,) * 2),
    "garbled files": (
        ["0::/a", "nonsense"],
        UNIFIED,
        {"sys/fs/cgroup": second(2, GIB), "sys/fs/cgroup/a": {"cpu.max": "5 0", "memory.max": ""}},
        (2, GIB),
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_the_least_limit_over_the_own_cgroup_and_its_ancestors(tmp_path, name):
    own, mounts, folders, expected = TREES[name]
    lines = [f"31 20 0:5 {shown} {at} rw shared:4 - {kind} none {options}" for shown, at, kind, options in mounts]
    proc = {"cgroup": "\n".join(own), "mountinfo": "\n".join(["20 1 8:1 / / rw - ext4 /dev/sda1 rw", *lines])}
    for folder, files in (folders | {"proc/self": proc}).items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (tmp_path / folder / file).write_text(f"{text}\n")
    assert (_container_limits.cpu_quota(tmp_path), _container_limits.memory_limit(tmp_path)) == expected


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert _container_limits.cpu_quota(tmp_path) == _container_limits.memory_limit(tmp_path) == math.inf


def test_the_limits_bound_threads_and_memory(monkeypatch):
    monkeypatch.setattr(cores, "most_threads", lambda: 64)
    monkeypatch.setattr(cores, "cpu_quota", lambda: 2.5)
    monkeypatch.setattr(strategy, "memory_limit", lambda: 12345)
    assert (cores.default_threads.__wrapped__(), strategy.available_bytes()) == (3, 12345)
