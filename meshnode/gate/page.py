"""`index.html`: one file, with no script and nothing to fetch."""

import json
from html import escape

from meshnode.gate.journal import Document, Journal
from meshnode.model.text import safe_line

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>meshnode gate: {verdict}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 1rem; }}
.passed {{ color: light-dark(#176b34, #6fd691); }}
.failed, .not {{ color: light-dark(#b3261e, #ff9c94); }}
body > details {{ border-top: 1px solid #8884; padding: .4rem 0; }}
details details, details p, ul {{ margin: .4rem 0 .4rem 1.2rem; }}
summary {{ cursor: pointer; }}
summary b {{ display: inline-block; min-width: 4.5rem; }}
summary strong {{ display: inline-block; min-width: 11rem; }}
ul {{ padding: 0; list-style: none; }}
th {{ text-align: left; padding-right: 1.5rem; font-weight: 600; vertical-align: top; }}
small {{ opacity: .7; }}
code, pre {{ font-size: 12px; white-space: pre-wrap; overflow-wrap: anywhere; }}
li code {{ display: block; opacity: .7; }}
</style>
<h1>meshnode gate: <span class="{verdict}">{verdict}</span></h1>
<table>{facts}</table>
<h2>Steps</h2>
{steps}
<h2>Scenarios</h2>
{scenarios}
<h2>Baselines</h2>
{baselines}
</html>
"""


def render(
    summary: Document,
    campaign: Document,
    steps: list[Journal],
    scenarios: list[Journal],
    baselines: dict[str, Document],
) -> str:
    facts = {
        "Scenarios": f"{sum(each.passed for each in scenarios)} of {len(scenarios)} passed",
        "Not covered": "; ".join(f"{n['name']} ({n['why']})" for n in summary["not_covered"]),
        "Version": campaign["version"],
        "Driver": f"{campaign['driver']}, with partitions by {campaign['partitions_by']}",
        "Agents": campaign["agents"],
        "Time": f"{campaign['started_at']} to {campaign['finished_at']}",
        **{
            each["node"]: f"{each['site']}, {each['address']}, {each['agent'] or 'only stores'}"
            for each in campaign["nodes"]
        },
    }
    return _PAGE.format(
        verdict="passed" if summary["overall_pass"] else "failed",
        facts="".join(f"<tr><th>{_text(k)}<td>{_text(v)}" for k, v in facts.items() if v),
        steps="\n".join(map(_journal, steps)),
        scenarios="\n".join(map(_journal, scenarios)),
        baselines="\n".join(
            _folded(name, json.dumps(seen, indent=1).splitlines())
            for name, seen in baselines.items()
        ),
    )


def _journal(journal: Journal) -> str:
    figures = ", ".join(f"{name} {value}" for name, value in journal.measured.items())
    return (
        f"<details{' open' if journal.error else ''}><summary>"
        f'<b class="{journal.outcome}">{journal.outcome}</b> <strong>{journal.name}</strong>'
        f" {_text(journal.about)} <small>{journal.seconds:.1f} s {_text(figures)}</small></summary>"
        + (f'<p class="failed">{_text(journal.error)}</p>' if journal.error else "")
        + f"<ul>{''.join(map(_check, journal.checks))}</ul>"
        + f"{_folded('Log', journal.lines)}</details>"
    )


def _check(check: Document) -> str:
    mark = '<span class="passed">ok</span>' if check["pass"] else '<span class="failed">no</span>'
    fault = " <small>(the fault took hold)</small>" if check["fault"] and check["pass"] else ""
    return f"<li>{mark} {_text(check['claim'])}{fault}<code>{_text(check['seen'])}</code>"


def _folded(title: str, lines: list[str]) -> str:
    block = "\n".join(map(_text, lines))
    return f"<details><summary>{_text(title)}</summary><pre>{block}</pre></details>"


def _text(value: object) -> str:
    return escape(safe_line(str(value)), quote=False)
