"""One run of the gate. A failed step skips the later ones, but the hosts are always cleaned."""

import asyncio
import signal
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from meshnode import __version__
from meshnode.gate import baseline, redaction
from meshnode.gate.checks import Document, StepRecord, check_equal, current_step, note, together
from meshnode.gate.connection import CLEANUP_S, HostError
from meshnode.gate.evidence import Evidence, render_page
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios import SCENARIOS
from meshnode.gate.scenarios.mail import canary
from meshnode.gate.scenarios.scenario import Scenario
from meshnode.model.errors import MeshnodeError
from meshnode.model.times import iso_ms

EVIDENCE_FORMAT = 1
_COLLECT_S = 30.0
_STEPS = {
    "provision": "Four nodes start and join, and three get an agent.",
    "baseline": "Each node is seen to be what the scenarios assume.",
    "canary": "A message crosses from each agent to the next.",
    "teardown": "The logs are collected, and the hosts cleaned.",
    "secrets": "The evidence holds no key or token.",
}


class GateRun:
    def __init__(
        self,
        mesh: Mesh,
        only: Sequence[str],
        timeout_s: float,
        evidence: Evidence,
        on_step_end: Callable[[StepRecord], None],
    ) -> None:
        """`only` names the scenarios to run. If it is empty, all are run."""
        self._mesh = mesh
        self._only = only
        self._timeout_s = timeout_s
        self._evidence = evidence
        self._on_step_end = on_step_end
        self._steps = {name: StepRecord(name, about) for name, about in _STEPS.items()}
        chosen = [each for each in SCENARIOS if not only or each.name in only]
        self._scenarios = {each: StepRecord(each.name, each.about) for each in chosen}
        self._not_covered = {s.name: "not chosen" for s in SCENARIOS if s not in chosen}
        self._baselines: dict[str, Document] = {}
        self._key_digests: set[str] = set()
        self._started_at = _now()

    async def run(self) -> Document:
        """Returns the summary. A signal interrupts the scenarios, but the teardown still runs."""
        work = asyncio.create_task(self._provision_and_test())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
            if not under_nohup:
                asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        await asyncio.wait([work])
        try:
            await self._step("teardown", self._tear_down, _COLLECT_S + 2 * CLEANUP_S)
            if not work.cancelled():
                work.result()
            self._write_evidence()
            await self._step("secrets", self._look_for_secrets)
            return self._write_evidence()
        finally:
            redaction.purge(self._evidence.folder, self._key_digests)

    async def _provision_and_test(self) -> None:
        if not await self._step("provision", self._mesh.provision):
            return
        if not self._mesh.has_a2a and not self._only:
            for scenario in [each for each in self._scenarios if each.needs_a2a]:
                del self._scenarios[scenario]
                self._not_covered[scenario.name] = "the hosts lack the a2a extra"
        if not await self._step("baseline", self._check_baselines):
            return
        if not await self._step("canary", partial(canary, self._mesh)):
            return
        for scenario, record in self._scenarios.items():
            if not await self._run_scenario(scenario, record):
                return

    async def _check_baselines(self) -> None:
        mesh = self._mesh
        for node in mesh.nodes:
            await self._fetch_key_digests(node)
        for seen in await together(*(baseline.observe_node(mesh, node) for node in mesh.nodes)):
            self._baselines[seen["node"]] = seen
        for node in mesh.nodes:
            baseline.check_node(mesh, node, self._baselines)

    async def _run_scenario(self, scenario: Scenario, record: StepRecord) -> bool:
        """Returns whether the mesh could be restored for the next scenario."""
        try:
            await _attempt(record, partial(scenario.run, self._mesh), self._timeout_s)
            restore = partial(_attempt, record, self._mesh.restore, self._timeout_s)
            # Restoring restarts a dead node but then reports failure, so a second try can succeed.
            return await restore() or await restore()
        finally:
            self._report("scenarios", record)

    async def _step(
        self, name: str, work: Callable[[], Awaitable[None]], timeout_s: float | None = None
    ) -> bool:
        try:
            return await _attempt(self._steps[name], work, timeout_s or self._timeout_s)
        finally:
            self._report("steps", self._steps[name])

    def _report(self, kind: str, record: StepRecord) -> None:
        if record.error:
            record.error = redaction.without_secrets(record.error, self._key_digests)
        self._evidence.step(kind, record)
        with suppress(OSError):  # the run goes on even if stdout is closed
            self._on_step_end(record)

    async def _fetch_key_digests(self, node: GateNode) -> None:
        self._key_digests.update(await node.connection.call("key_digests"))

    async def _tear_down(self) -> None:
        try:
            nodes = [node for node in (*self._mesh.nodes, *self._mesh.outsiders) if node.host]
            collected = await together(*map(self._collect, nodes))
        finally:
            await self._mesh.remove()
        missing = [n.name for n, has in zip(nodes, collected, strict=True) if n.card and not has]
        check_equal("the log of each node that ran was collected", missing, [])

    async def _collect(self, node: GateNode) -> bool:
        """Returns whether the node's log was saved. To redact it, the key digests come first."""
        try:
            async with asyncio.timeout(_COLLECT_S):
                await self._fetch_key_digests(node)
                self._evidence.text(f"nodes/{node.name}.log", await node.call("log"))
        except (HostError, TimeoutError) as fault:
            note(f"The log of {node.name} was not collected: {fault!r}")
            return False
        return True

    async def _look_for_secrets(self) -> None:
        leaky = redaction.purge(self._evidence.folder, self._key_digests)
        check_equal("no file had a secret that had to be removed", leaky, [])

    def _write_evidence(self) -> Document:
        steps, scenarios = list(self._steps.values()), list(self._scenarios.values())
        summary = {
            "format": EVIDENCE_FORMAT,
            "overall_pass": all(each.passed for each in (*steps, *scenarios)),
            "driver": self._mesh.driver.name,
            "steps": [each.summary() for each in steps],
            "scenarios": [each.summary() for each in scenarios],
            "not_covered": [{"name": name, "why": why} for name, why in self._not_covered.items()],
        }
        campaign, evidence = self._describe_run(), self._evidence
        for kind, records in (("steps", steps), ("scenarios", scenarios)):
            for record in records:
                evidence.step(kind, record)
        for name, seen in self._baselines.items():
            evidence.document(f"baselines/{name}.json", seen)
        evidence.document("campaign.json", campaign)
        evidence.text(
            "index.html", render_page(summary, campaign, steps, scenarios, self._baselines)
        )
        evidence.document("summary.json", summary)
        return summary

    def _describe_run(self) -> Document:
        mesh = self._mesh
        return {
            "version": __version__,
            "driver": mesh.driver.name,
            "partitions_by": mesh.driver.partitions_by,
            # The command itself is left out, since it may hold credentials.
            "agents": "a command" if mesh.agent_command else "scripted MCP clients",
            "timeout_s": self._timeout_s,
            "started_at": self._started_at,
            "finished_at": _now(),
            "nodes": [
                {
                    "node": node.name,
                    "site": node.site.name,
                    "address": str(node.site.address),
                    "agent": node.agent if node in mesh.agents else None,
                    **node.host,
                }
                for node in mesh.nodes
            ],
        }


async def _attempt(
    record: StepRecord, work: Callable[[], Awaitable[None]], timeout_s: float
) -> bool:
    """Runs `work` and returns whether it succeeded. The record keeps only its first error."""
    current_step.set(record)
    record.began = record.began or time.monotonic()
    error: str | None = "The run was interrupted."
    try:
        async with asyncio.timeout(timeout_s):
            await work()
        error = None
    except TimeoutError:
        waiting = f", waiting until {record.awaiting}" if record.awaiting else ""
        error = f"It took more than {timeout_s:g} s{waiting}. Its log shows how far it got."
    except (MeshnodeError, OSError) as fault:
        error = str(fault)
    except Exception as fault:
        note(traceback.format_exc())
        error = f"An answer was not as expected ({fault!r}). Its log has the answer."
    finally:
        if error:
            note(error)
        record.error = record.error or error
        record.outcome = "failed" if record.error else "passed"
        record.seconds = time.monotonic() - record.began
    return error is None


def _now() -> str:
    return iso_ms(time.time_ns() // 1_000_000)
