#!/bin/sh
# Sets up .venv if need be, then trains a small model on handwritten digits.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".[demo]"
exec .venv/bin/ontrain demo "$@"
