"""From pytest-benchmark's results to the tables and charts in docs/."""

import importlib.metadata
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

import ontrain
from bench import convolutions, photos, predictions
from bench.models import WORKLOADS, mobilenet_v2
from bench.peers import TITLES
from ontrain.kernels.machine.settings import describe

Rows = list[dict[str, Any]]  # each benchmark's labels, and its median time a step under "s"
_BESIDE_PEERS = {"steps", "photos", "predict", "convolutions", "native"}  # their ratios depend on the processor
_COLOURS = {"ontrain": "#4477aa", "onert": "#ccbb44", "torch": "#ee6677", "tensorflow": "#228833"}


def _time(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # first, or 999.7 µs would print as 1e+03 µs
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{factor * seconds:.3g} {unit}"


def _table(headers: list[str], rows: Any) -> str:
    return tabulate(list(rows), headers, "github", disable_numparse=True)


def _grouped(rows: Rows, first: str, second: str) -> dict[Any, dict[Any, dict[str, Any]]]:
    groups: dict[Any, dict[Any, dict[str, Any]]] = defaultdict(dict)
    for row in rows:
        groups[row[first]][row[second]] = row
    return groups


def _steps(rows: Rows) -> str:
    peers, lines = [peer for peer in TITLES if any(row["peer"] == peer for row in rows)], []
    for name, runs in _grouped(rows, "workload", "peer").items():
        others = [run["s"] for peer, run in runs.items() if peer != "ontrain"]
        cells = [f"{_time(runs[peer]['s'])}, {runs[peer]['peak_mib']:.0f} MiB" for peer in peers]
        lines.append([WORKLOADS[name].title, *cells, f"{min(others) / runs['ontrain']['s']:.1f} x" if others else ""])
    return _table(["Workload", *(TITLES[peer] for peer in peers), "Against the fastest peer"], lines)


def _kernels(rows: Rows) -> str:
    def speed(row: dict[str, Any]) -> str:
        gflops = row["flops"] / row["s"] / 1e9
        return f"{gflops:.0f} ({gflops / row['limit']:.0%})"

    groups = _grouped(rows, "layer", "product")
    headers = ["Layer", *(product.capitalize() for product in next(iter(groups.values())))]
    table = _table(headers, ([layer, *map(speed, runs.values())] for layer, runs in groups.items()))
    return f"GFLOP/s, and the share of one core's measured limit of {rows[0]['limit']:.0f}.\n\n{table}"


def _convolutions(rows: Rows) -> str:
    times: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        times[row["layer"]][row["pass"]].append(_time(row["s"]))
    lines = ([layer, *map(" / ".join, passes.values())] for layer, passes in times.items())
    table = _table(["Layer", *(title.capitalize() for title in convolutions.PASSES)], lines)
    titles = dict.fromkeys(TITLES[row["peer"]] for row in rows)
    return f"A call on {convolutions.BATCH} images: {' / '.join(titles)}.\n\n{table}"


def _photos(rows: Rows) -> str:
    ours = rows[0]["s"]
    lines = (
        [r["title"], _time(r["first_s"]), _time(r["s"]), f"{photos.PHOTOS / r['s']:.0f}", f"{r['s'] / ours:.2f}"]
        for r in rows
    )
    table = _table(["Trainer", "First epoch", "A later epoch", "Photos a second", "Time over ontrain's"], lines)
    return f"{photos.PHOTOS} photos in {photos.CLASSES} classes, at batch {photos.BATCH}.\n\n{table}"


def _predict(rows: Rows) -> str:
    lines = []
    for model, runs in _grouped(rows, "model", "peer").items():
        ours, theirs = runs["ontrain"]["s"], runs.get("LiteRT", {}).get("s")
        lines.append([model, _time(ours), *([_time(theirs), f"{theirs / ours:.2f} x"] if theirs else ["", ""])])
    table = _table(["Model", "ontrain", "LiteRT", "Against LiteRT"], lines)
    return f"A batch of {predictions.BATCH} on {rows[0]['threads']} threads.\n\n{table}"


def _native(rows: Rows) -> str:
    lines = []
    for name, runs in _grouped(rows, "workload", "language").items():
        cells = [f"{_time(run['s'])}, {run['peak_mib']:.0f} MiB" for run in runs.values()]
        ratio, size = runs["Python"]["s"] / runs["C"]["s"], runs["C"]["library_bytes"]
        lines.append([WORKLOADS[name].title, *cells, f"{ratio:.2f} x", f"{size / 1000:,.0f} kB"])
    return _table(["Workload", "C", "Python", "C's speed", "Library"], lines)


def _many_threads(rows: Rows) -> str:
    lines = (
        [
            r["title"],
            r["threads"],
            f"{r['teams']} x {r['members']}",
            r["idle"],
            f"{r['least']:.2%} to {r['most']:.2%}",
            f"{1 / r['most']:.1f} x",
            f"{r['serial']:.1%}",
            f"{r['meetings']:,}",
            f"{r['team_sum_bytes'] / 2**20:.1f} + {r['member_sum_bytes'] / 2**20:.1f}",
            f"{r['planned_bytes'] / 2**20:.0f}",
        ]
        for r in rows
    )
    headers = ["Workload", "Threads", "Teams x members", "Idle", "A thread's share", "At best", "Serial", "Meetings"]
    return _table([*headers, "Sums, MiB", "Planned MiB"], lines)


def _scaling(rows: Rows) -> str:
    alone = {row["batch"]: row["s"] for row in rows if row["threads"] == 1}
    lines = (
        [
            r["batch"],
            r["threads"],
            _time(r["s"]),
            _time(r["s"] / r["batch"]),
            f"{alone[r['batch']] / r['s']:.2f} x",
        ]
        for r in rows
    )
    return _table(["Batch", "Threads", "Step", "A sample", "Against one thread"], lines)


def _compared(rows: Rows, title: Any) -> str:
    """Each second row against the one before it."""
    pairs = zip(rows[::2], rows[1::2], strict=True)
    lines = ([title(a), _time(a["s"]), title(b), _time(b["s"]), f"{b['s'] / a['s']:.2f}"] for a, b in pairs)
    return _table(["This", "takes", "and this", "takes", "Ratio"], lines)


def _memory(rows: Rows) -> str:
    lines = (
        [
            r["setting"],
            f"{r['planned_mib']:.1f}",
            f"{r['peak_mib']:.0f}",
            f"{r['peak_mib'] - r['floor_mib'] - r['batch_mib'] - r['planned_mib']:.1f}",
            _time(r["s"]),
        ]
        for r in rows
    )
    table = _table(["Setting", "Planned MiB", "Peak RSS MiB", "Unplanned MiB", "Step"], lines)
    return f"{table}\n\nThe process that trains a tiny model peaks at {rows[0]['floor_mib']:.0f} MiB."


def _phases(rows: Rows) -> str:
    sizes = (
        [p["phase"], *(f"{p[key] / 2**20:.0f}" for key in ("planned_bytes", "peak_rss_bytes"))]
        for p in rows[0]["phases"]
    )
    return _table(["After", "Planned MiB", "Peak RSS MiB"], sizes)


_WRITERS = {
    "steps": _steps,
    "photos": _photos,
    "predict": _predict,
    "native": _native,
    "many threads": _many_threads,
    "kernels": _kernels,
    "convolutions": _convolutions,
    "scaling": _scaling,
    "last layer": lambda rows: _compared(rows, lambda row: f"`{row['call']}`"),
    "fit": lambda rows: _compared(rows, lambda row: f"`{row['call']}`: {WORKLOADS[row['workload']].title}"),
    "zeros": lambda rows: _compared(rows, lambda row: row["zeros"]),
    "age": lambda rows: _compared(rows, lambda row: f"step {row['age']:,}"),
    "start": lambda rows: _table(["From process start", "Time"], ([r["what"], _time(r["s"])] for r in rows)),
    "memory": _memory,
    "phases": _phases,
    "growth": lambda rows: _table(
        ["After step", "RSS MiB"], ([100, f"{rows[0]['before']:.1f}"], ["10,100", f"{rows[0]['after']:.1f}"])
    ),
    "planning": lambda rows: _table(
        ["Operators", "Time to plan"], ([row["operators"], _time(row["s"])] for row in rows)
    ),
}


def _processor(results: dict[str, Any]) -> str:
    cpu = results["machine_info"]["cpu"]
    return f"{cpu['count']} cores of an {cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')})"


def _machine(results: dict[str, Any]) -> str:
    ours, versions = describe(), []
    for package in ("numba", "onert", "torch", "tensorflow", "tensorflow-cpu", "keras", "ai-edge-litert"):
        versions += [f"{package} {found.version}" for found in importlib.metadata.distributions(name=package)]
    return f"Measured on {_processor(results)}, with {ours['lanes']} lanes; {', '.join(versions)}."


def _chart(rows: Rows, path: Path) -> None:
    groups = _grouped(rows, "workload", "peer")
    figure = Figure((10, 4.6), layout="constrained")
    speed, memory = figure.subplots(1, 2, sharey=True)
    peers = list(next(iter(groups.values())))
    for n, peer in enumerate(peers):
        places = [position + (n + 0.5) * 0.8 / len(peers) - 0.4 for position in range(len(groups))]
        style = {"height": 0.8 / len(peers), "color": _COLOURS[peer]}
        bars = speed.barh(
            places,
            [100 * runs["ontrain"]["s"] / runs[peer]["s"] for runs in groups.values()],
            label=TITLES[peer],
            **style,
        )
        speed.bar_label(bars, [_time(runs[peer]["s"]) for runs in groups.values()], fontsize=7, padding=2)
        memory.bar_label(
            memory.barh(places, [runs[peer]["peak_mib"] for runs in groups.values()], **style),
            fmt="%.0f",
            fontsize=7,
            padding=2,
        )
    speed.set_yticks(range(len(groups)), [WORKLOADS[name].title for name in groups])
    speed.invert_yaxis()
    for axes, title in (
        (speed, "Speed, % of ontrain's (longer is better)"),
        (memory, "Peak RSS, MiB (shorter is better)"),
    ):
        axes.set_title(title, fontsize=10)
        axes.margins(x=0.14)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def write(results: dict[str, Any], docs: Path) -> None:
    """Replace what stands between `<!-- bench: NAME -->` and `<!-- end -->`, for each table that was measured."""
    tables: dict[str, Rows] = defaultdict(list)
    for run in results["benchmarks"]:
        labels = run["extra_info"]
        seconds = run["stats"]["median"] / labels.get("steps", 1)
        tables[labels["table"]] += labels.get("rows") or [{**labels, "s": seconds}]
    texts = {"machine": _machine(results), **{name: _WRITERS[name](rows) for name, rows in tables.items()}}
    for name in _BESIDE_PEERS & texts.keys():
        texts[name] += f"\n\nOn {_processor(results)}."
    for page in (docs / "performance.md", docs / "memory.md"):
        content = page.read_text()
        for name, text in texts.items():
            content = re.sub(
                rf"(?s)(?<=<!-- bench: {name} -->).*?(?=<!-- end -->)", lambda _, t=text: f"\n{t}\n", content
            )
        page.write_text(content)
    if "steps" in tables:
        _chart(tables["steps"], docs / "performance.png")
    if "memory" in tables:
        ontrain.plan_memory(mobilenet_v2(), batch_size=10).plot(docs / "memory.png")
