"""The folder of evidence that a run writes, with its self-contained `index.html`."""

import json
from html import escape
from pathlib import Path

from meshnode.gate.checks import Document, StepRecord
from meshnode.gate.redaction import redact
from meshnode.model.errors import InvalidError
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


class Evidence:
    def __init__(self, folder: Path) -> None:
        """Refuses a folder that is not empty, so that no earlier evidence is mixed in or lost."""
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InvalidError(
                f"{folder} is not an empty folder. Give --out a new one, or remove it first."
            )
        (folder / "steps").mkdir(parents=True)  # fails early if it cannot be written
        self.folder = folder

    def text(self, name: str, text: str) -> None:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(redact(text), "utf-8", "backslashreplace")

    def document(self, name: str, document: Document) -> None:
        self.text(name, json.dumps(document, indent=1) + "\n")

    def step(self, kind: str, step: StepRecord) -> None:
        self.document(f"{kind}/{step.name}.json", {**step.summary(), "checks": step.checks})
        self.text(f"{kind}/{step.name}.log", "".join(f"{line}\n" for line in step.lines))


def render_page(
    summary: Document,
    campaign: Document,
    steps: list[StepRecord],
    scenarios: list[StepRecord],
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
        facts="".join(f"<tr><th>{_escaped(k)}<td>{_escaped(v)}" for k, v in facts.items() if v),
        steps="\n".join(map(_step_html, steps)),
        scenarios="\n".join(map(_step_html, scenarios)),
        baselines="\n".join(
            _collapsed(name, json.dumps(seen, indent=1).splitlines())
            for name, seen in baselines.items()
        ),
    )


def _step_html(step: StepRecord) -> str:
    figures = ", ".join(f"{name} {value}" for name, value in step.measured.items())
    return (
        f"<details{' open' if step.error else ''}><summary>"
        f'<b class="{step.outcome}">{step.outcome}</b> <strong>{step.name}</strong>'
        f" {_escaped(step.about)} <small>{step.seconds:.1f} s {_escaped(figures)}</small></summary>"
        + (f'<p class="failed">{_escaped(step.error)}</p>' if step.error else "")
        + f"<ul>{''.join(map(_check_html, step.checks))}</ul>"
        + f"{_collapsed('Log', step.lines)}</details>"
    )


def _check_html(check: Document) -> str:
    mark = '<span class="passed">ok</span>' if check["pass"] else '<span class="failed">no</span>'
    fault = " <small>(the fault took hold)</small>" if check["fault"] and check["pass"] else ""
    return f"<li>{mark} {_escaped(check['claim'])}{fault}<code>{_escaped(check['seen'])}</code>"


def _collapsed(title: str, lines: list[str]) -> str:
    block = "\n".join(map(_escaped, lines))
    return f"<details><summary>{_escaped(title)}</summary><pre>{block}</pre></details>"


def _escaped(value: object) -> str:
    return escape(safe_line(str(value)), quote=False)
