"""From the figures of each round to medians, ratios and a table."""

import os
import platform
import statistics
from dataclasses import asdict

from rich.table import Table

from tests.bench.systems import RELEASE_1

_COMPARED = {
    "text_p50": "text_p50_ms",
    "text_p99": "text_p99_ms",
    "paced_text_p50": "paced_text_p50_ms",
    "handled": "handled_per_s",
    "handled_resident": "handled_resident_mib",
    "cycle_cpu": "cycle_cpu_ms",
    "paced_cycle_cpu": "paced_cycle_cpu_ms",
    "wake_p50": "wake_p50_ms",
    "wake_p99": "wake_p99_ms",
    "ack_p50": "ack_p50_ms",
    "throughput_64": "throughput_64",
    "throughput_512": "throughput_512",
    "large_throughput_16": "large_throughput_16",
}
_COMPARED_WITH_RELEASE_1 = {
    "rest_writes": "rest_quorum_writes_per_s",
    "notify": "notify_process_ms",
    "hook": "hook_process_ms",
}
_OWN_RATIOS = {
    "stopped_replica_vs_plain": ("stopped_wake_p50_ms", "plain_wake_p50_ms"),
    "stopped_host_ack_vs_plain": ("stopped_host_ack_p50_ms", "plain_ack_p50_ms"),
    "many_listeners_vs_plain": ("crowded_wake_p50_ms", "plain_wake_p50_ms"),
    "catch_up_vs_live": ("catch_up_per_s", "live_per_s"),
    "notify_vs_bare_python": ("notify_process_ms", "bare_python_ms"),
    "hook_vs_bare_python": ("hook_process_ms", "bare_python_ms"),
    "send_large_vs_small_store": ("large_store_send_ms", "small_store_send_ms"),
    "page_large_vs_small_store": ("large_store_page_ms", "small_store_page_ms"),
    "start_large_vs_small_store": ("large_store_start_ms", "small_store_start_ms"),
    "wake_p50_embedding_vs_plain": ("embedding_wake_p50_ms", "not_embedding_wake_p50_ms"),
    "wake_p99_embedding_vs_plain": ("embedding_wake_p99_ms", "not_embedding_wake_p99_ms"),
    "wake_p50_slow_queries_vs_plain": ("querying_wake_p50_ms", "not_querying_wake_p50_ms"),
    "wake_p99_slow_queries_vs_plain": ("querying_wake_p99_ms", "not_querying_wake_p99_ms"),
}


def summarise(rounds):
    """A void round, such as one in which a replica fell behind, has None, and does not count."""
    figures = {}
    for name in rounds[0]:
        values = [each[name] and round(each[name], 3) for each in rounds]
        counted = [value for value in values if value is not None] or [0.0]
        spread = {"min": min(counted), "max": max(counted), "rounds": values}
        figures[name] = {"median": statistics.median(counted), **spread}
    return figures


def document(sizes, systems, alone, release_1):
    """`systems` has the comparison. The last two have the other parts' figures, by version."""
    ratios = {}
    for other in [name for name in systems if name != "meshnode"]:
        ours, theirs = systems["meshnode"]["figures"], systems[other]["figures"]
        for ratio, name in _COMPARED.items():
            ratios[f"{ratio}_vs_{other}"] = _ratio(ours[name], theirs[name])
    for ratio, name in _COMPARED_WITH_RELEASE_1.items():
        if name in release_1:
            ratios[f"{ratio}_vs_{RELEASE_1}"] = _ratio(alone[name], release_1[name])
    for ratio, (over, under) in _OWN_RATIOS.items():
        if over in alone:
            ratios[ratio] = _ratio(alone[over], alone[under])
    return {
        "machine": {"cores": os.cpu_count(), "python": platform.python_version()},
        "sizes": asdict(sizes),
        "ratios": ratios,
        "systems": systems,
        "meshnode_alone": alone,
        "release_1_alone": release_1,
    }


def tables(results):
    if systems := results["systems"]:
        table = Table("median (least to most)", *systems)
        table.add_row("version", *(each["version"] for each in systems.values()))
        syncs = ("yes" if each["syncs_before_ack"] else "no" for each in systems.values())
        table.add_row("syncs before its ack", *syncs)
        for name in systems["meshnode"]["figures"]:
            table.add_row(name, *(_spread(each["figures"][name]) for each in systems.values()))
        yield table
    if alone := results["meshnode_alone"]:
        old = results["release_1_alone"]
        table = Table("median (least to most)", "meshnode", *([RELEASE_1] if old else []))
        for name, figure in alone.items():
            table.add_row(name, _spread(figure), *([_spread(old[name])] if name in old else []))
        yield table
    table = Table("ratio of medians", "")
    for name, ratio in results["ratios"].items():
        table.add_row(name, str(ratio))
    yield table


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _spread(figure):
    text = number(figure["median"])
    if len(figure["rounds"]) > 1:
        text += f" ({number(figure['min'])} to {number(figure['max'])})"
    void = figure["rounds"].count(None)
    return f"{text}; void in {void}" if void else text


def _ratio(over, under):
    return (
        round(over["median"] / under["median"], 2) if over["median"] and under["median"] else None
    )
