import pytest

from tests.support.c_library import compile_into
from tests.support.training_models import mlp


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The folder of one for `mlp()`, whose last layer trains."""
    return compile_into(tmp_path_factory.mktemp("library"), mlp(), "--trainable 1 --learning-rate 0.01")
