"""Print the tables of docs/benchmarks.md."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from itertools import groupby

import gpuresample as gr
from gpuresample._backend import choose_backend, host

from . import harness


def run_on(device, prefixes):
    def wanted(name):
        return not prefixes or name.startswith(tuple(prefixes))

    backend, builders = choose_backend(device, host, 0, 0), harness.builders(device)
    print(f"\n{device}: {backend.description}; {os.cpu_count()} cores")
    for _, names in groupby(filter(wanted, builders), lambda name: name.partition("/")[0]):
        print(f"\n{harness.HEADER}")
        for name in names:
            with backend.activate():
                harness.report(builders[name](), device)
    for table in filter(
        wanted, ["serial", "growth", "startup", "accuracy", "coverage", "sweep"] * (device == "cpu")
    ):
        print()
        import_module(f".{table}", __package__).report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="such as bootstrap/mean or startup")
    parser.add_argument("--device", help="the default is each available one")
    options = parser.parse_args()
    if options.device:
        if options.device != "cpu":
            harness.let_peers_take_cupy_arrays()
        run_on(options.device, options.prefixes)
        return
    for device in gr.available_devices():
        command = [sys.executable, "-m", __package__, "--device", device, *options.prefixes]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
