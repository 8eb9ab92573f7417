"""Print the tables of docs/benchmarks.md."""

import argparse
import os
import subprocess
import sys
from importlib import import_module

import gpuresample as gr
from gpuresample._backend import choose_backend, host

from . import accuracy, harness, serial, startup, sweep

SUITES = ["bootstrap", "studies", "cv", "forest", "toolkit", "scaling"]


def run_on(device, prefixes):
    def wanted(name):
        return not prefixes or name.startswith(tuple(prefixes))

    backend = choose_backend(device, host, 0, 0)
    print(f"\n{device}: {backend.description}; {os.cpu_count()} cores")
    for suite in SUITES:
        cases = import_module(f".{suite}", __package__).cases(device)
        if builders := [build for name, build in cases.items() if wanted(f"{suite}/{name}")]:
            print(f"\n{harness.HEADER}")
        for build in builders:
            with backend.activate():
                harness.report(build(), device)
    for table in (serial, startup, accuracy, sweep):
        if device == "cpu" and wanted(table.__name__.rpartition(".")[2]):
            print()
            table.report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="such as bootstrap/mean or startup")
    parser.add_argument("--device", help="the default is each available one")
    options = parser.parse_args()
    if options.device:
        if options.device != "cpu":
            os.environ["SCIPY_ARRAY_API"] = "1"  # lets peers take CuPy arrays, but slows NumPy's
        run_on(options.device, options.prefixes)
        return
    for device in gr.available_devices():
        command = [sys.executable, "-m", __package__, "--device", device, *options.prefixes]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
