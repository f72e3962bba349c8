#!/bin/sh
# Sets up .venv if need be, then runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".[test]"
exec .venv/bin/python -m pytest -q -rfEs "$@"
