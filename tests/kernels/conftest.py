import pytest

from ontrain.kernels.machine import cache
from ontrain.kernels.target import host


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The host's folder in an empty cache."""
    monkeypatch.setenv("ONTRAIN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "failures", [])
    return cache.cache_folder(host())
