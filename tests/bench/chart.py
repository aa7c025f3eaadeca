"""Draws the comparison: a bar for each median, and a line from the least to the most."""

import matplotlib
from matplotlib.figure import Figure

from tests.bench.report import number

_PANELS = {
    "wake_p50_ms": "Send to wake, p50, in ms (less is better)",
    "wake_p99_ms": "Send to wake, p99, in ms (less is better)",
    "throughput_64": "Writes a second, 64 in flight",
    "throughput_512": "Writes a second, 512 in flight",
}


def draw(systems, path):
    labels = [name + ("" if s["syncs_before_ack"] else " (no sync)") for name, s in systems.items()]
    colours = ["#1f6feb" if name == "meshnode" else "#9aa4af" for name in systems]
    chart = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (name, title) in zip(chart.subplots(2, 2).flat, _PANELS.items(), strict=True):
        figures = [each["figures"][name] for each in systems.values()]
        medians = [each["median"] for each in figures]
        below = [each["median"] - each["min"] for each in figures]
        above = [each["max"] - each["median"] for each in figures]
        bars = axes.barh(labels, medians, xerr=(below, above), color=colours)
        axes.bar_label(bars, list(map(number, medians)), padding=4)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xticks([])
        axes.margins(x=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "meshnode"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})
