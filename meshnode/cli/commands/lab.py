"""`demo` and `bench`: throwaway meshes on loopback."""

import signal
import sys
from operator import itemgetter

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.options import command, duration_option
from meshnode.cli.output import echo, echo_err, print_table

_SCALE_HEADINGS = {
    "nodes": "nodes",
    "payload_bytes": "payload bytes",
    "bytes_per_write": "bytes sent per write",
    "copies_per_node": "payloads per other node",
    "idle_cpu_percent": "idle CPU, % of a core",
}


@command()
def demo(context: CommandContext) -> None:
    """Start 4 real nodes, show a wake, an outage and catch-up, and clean up."""
    from meshnode.lab.demo import run_demo

    _clean_up_on_sigterm()
    result = run_demo(echo_err if context.json else echo)
    context.show(result, lambda: None)


@command()
@duration_option("--seconds", default="3", metavar="S", help="For each measurement.")
@click.option(
    "--nodes",
    "sizes",
    type=click.IntRange(4, 64),
    multiple=True,
    default=(4, 8, 16),
    show_default=True,
    help="Sizes of mesh for traffic and idle CPU.",
)
@click.option("--quick", is_flag=True, help="Only latency and throughput.")
def bench(context: CommandContext, seconds: float, sizes: tuple[int, ...], quick: bool) -> None:
    """Measure latency, throughput, traffic and idle CPU on this machine."""
    from meshnode.lab.bench import measure_scale, measure_speed

    _clean_up_on_sigterm()
    echo_err("Measuring latency and throughput with 4 nodes...")
    result: Document = {**measure_speed(seconds), "scale": []}
    for size in () if quick else sizes:
        echo_err(f"Measuring traffic and idle CPU with {size} nodes...")
        result["scale"].append(measure_scale(size, seconds))
    context.show(result, lambda: _print_bench(result))


def _print_bench(result: Document) -> None:
    echo(
        f"4 nodes on loopback, W=2, mTLS, every commit synced,"
        f" {result['payload_bytes']}-byte payloads\n"
    )
    print_table(
        ("one message at a time", "p50 ms", "p99 ms"),
        [
            ("send to text on another node", result["text_p50_ms"], result["text_p99_ms"]),
            ("send to wake on another node", result["wake_p50_ms"], result["wake_p99_ms"]),
            ("send to quorum receipt", result["receipt_p50_ms"], result["receipt_p99_ms"]),
        ],
    )
    echo(f"\nMessages sent, received and acked a second: {result['handled_per_s']}\n")
    print_table(
        ("in flight", "quorum writes/s", "all caught up after, s"),
        ((t["in_flight"], t["writes_per_s"], t["catch_up_s"]) for t in result["throughput"]),
    )
    if result["scale"]:
        echo("")
        rows = map(itemgetter(*_SCALE_HEADINGS), result["scale"])
        print_table(list(_SCALE_HEADINGS.values()), rows)


def _clean_up_on_sigterm() -> None:
    """Turns the signal into SystemExit, so that the `with` block of the mesh stops its nodes."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
