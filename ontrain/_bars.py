"""A progress bar that leaves the application around it alone."""

import functools
import threading
from typing import Any


@functools.cache
def bar_class() -> Any:
    """Importing tqdm takes 3 MiB and 50 ms, so it waits until there is progress to show."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no watcher thread
        _lock = threading.RLock()  # tqdm's own would fix the application's start method for multiprocessing

    return Bar
