"""Draws the comparison: a bar for each median, and a line from the least to the most."""

import matplotlib
from matplotlib.figure import Figure

from tests.bench.report import number

_PANELS = {
    "text_p50_ms": "Send to text, p50, in ms (less is better)",
    "handled_per_s": "Messages sent, received and acked a second",
    "text_p99_ms": "Send to text, p99, in ms (less is better)",
    "throughput_512": "Writes a second, 512 in flight",
    "wake_p50_ms": "Send to wake, p50, in ms (less is better)",
    "cycle_cpu_ms": "Servers' CPU for a lone message, in ms (less is better)",
}


def draw(systems, path):
    labels = [
        name.replace("_", " ") + ("" if each["syncs_before_ack"] else " (no sync)")
        for name, each in systems.items()
    ]
    colours = ["#1f6feb" if name == "meshnode" else "#9aa4af" for name in systems]
    chart = Figure(figsize=(10, 6), layout="constrained")
    for axes, (name, title) in zip(chart.subplots(3, 2).flat, _PANELS.items(), strict=True):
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
