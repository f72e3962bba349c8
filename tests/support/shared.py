"""Published model files, which tests use when a folder of them lies beside the checkout."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
MODELS = SHARED / "models"
needs_models = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is not there")


def model_files(pattern="*/*"):
    return sorted(path for path in MODELS.glob(pattern) if path.suffix in (".tflite", ".circle"))
