"""`doctor`."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter

from meshnode.cli.invocation import Document, Invocation, command, say
from meshnode.model.text import counted, safe_line

_LABELS = {"ok": "ok", "warn": "WARN", "fail": "FAIL", "skipped": "skipped"}
_INDENT = " " * 22


@command()
def doctor(invocation: Invocation) -> None:
    """Check this node, from its files to a real send and wake, and say how to mend each fault.

    It repairs nothing. It exits 1 if a check fails, and 0 for warnings.
    """
    from meshnode.node.doctor.examination import examine

    findings = [{"check": check, **asdict(verdict)} for check, verdict in examine(invocation.home)]
    ok = all(finding["level"] != "fail" for finding in findings)
    invocation.show({"ok": ok, "findings": findings}, lambda: _print_findings(findings))
    sys.exit(0 if ok else 1)


def _print_findings(findings: Sequence[Document]) -> None:
    """Checks that were skipped for one cause share their lines."""
    for (level, detail, remedy), alike in groupby(
        findings, itemgetter("level", "detail", "remedy")
    ):
        first, *others = (finding["check"] for finding in alike)
        also = f" Nor checked: {', '.join(others)}." if others and level == "skipped" else ""
        say(f"{_LABELS[level]:9}{first:13}{safe_line(detail)}{also}")
        if remedy:
            advice, *commands = remedy.split("\n")
            say("\n".join((_INDENT + advice, *(f"{_INDENT}  {each}" for each in commands))))
    levels = Counter(finding["level"] for finding in findings)
    say(
        f"\n{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')},"
        f" {levels['skipped']} skipped."
    )
