"""`make bench`: measures everything in one run, and writes the tables and chart of docs/performance.md."""

import asyncio
import json
import logging
import os
import platform
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

from benchmarks import features, processes, requests
from benchmarks.chart import chart
from interop.harness.processes import ROOT, run

PAGE = ROOT / "docs" / "performance.md"


def write(name, text):
    """Replaces what stands between this name's markers."""
    print(text, end="\n\n", flush=True)
    before, _, after = re.split(rf"<!-- /?{name} -->", PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}", encoding="utf-8")


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version(name)}" for name in ("mcp", "fastmcp", "PyJWT", "uvicorn"))
    cores = f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}"
    return f"Measured on {cores}, with Python {platform.python_version()}, {versions}."


def beside_the_peers(results):
    rows = []
    for work, (target, added) in results.items():
        ratio = requests.advantage(added)
        verdict = f"{target}" if ratio >= target else f"{target}, **missed**"
        rows.append([work, *(f"{value:.1f}" for value in added.values()), f"**{ratio:.2f}**", verdict])
    return table(["Work", *added, "Fastest peer ÷ ours", "Target"], rows)


async def main():
    # Refusals are logged as usual, to nowhere.
    for name in ("", "fastmcp"):
        logging.getLogger(name).handlers = [logging.NullHandler()]
    warnings.simplefilter("ignore")
    write("machine", machine())

    results = await requests.measure()
    write("requests", beside_the_peers(results))
    bars = {work: added for work, (_, added) in results.items()}
    PAGE.with_suffix(".svg").write_text(chart("CPU added to a request, in µs", bars), encoding="utf-8")
    write("features", table(["Work", "CPU added"], await features.measure()))

    throughput, commands = await processes.measure()
    write("throughput", table(["Guard", "Requests a second", "Kept"], throughput))
    write("commands", table(["Command", "Wall time"], commands))

    added = json.loads(run(sys.executable, "-m", "benchmarks.memory", timeout=3600))
    rows = [[f"{int(tokens):,}", f"{megabytes:.0f} MB"] for tokens, megabytes in added.items()]
    write("memory", table(["Distinct tokens", "Peak memory added"], rows))


asyncio.run(main())
