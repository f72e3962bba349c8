"""A progress bar that leaves the application around it alone."""

import threading

from tqdm import tqdm


class Bar(tqdm):
    monitor_interval = 0  # no watcher thread
    _lock = threading.RLock()  # tqdm's own would fix the application's start method for multiprocessing
