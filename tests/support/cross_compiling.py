"""A pytest plugin for the emulated board: a process of the real machine compiles whatever a test there asks for."""

import os
import pickle
import pkgutil
import subprocess
import sys
from dataclasses import replace

from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine import building, loading, workers
from tests.support.board import CPU, ROOT


def pytest_configure(config):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [os.environ["OUTER_PYTHON"], "-m", __name__]
    outer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, env=environment)
    config.add_cleanup(outer.communicate)

    def build(entries):
        pickle.dump([(entry.variant.routine.path, *entry.variant[1:]) for entry in entries], outer.stdin)
        outer.stdin.flush()
        return pickle.load(outer.stdout)

    building.build = build


def serve():
    workers.IDLE_SECONDS = 600
    while sys.stdin.buffer.peek(1):
        variants = [
            Variant(pkgutil.resolve_name(path), parameters, replace(target, tuning=CPU))
            for path, parameters, target in pickle.load(sys.stdin.buffer)
        ]
        codes = {entry.variant: code for entry, code in loading.machine_code(variants).items()}
        pickle.dump([codes[variant] for variant in variants], sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
