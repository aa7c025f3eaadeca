"""The definition of a scenario, and the checks that several scenarios share."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from meshnode.gate.checks import CheckFailedError, Document, check, current_step, wait_equal
from meshnode.gate.mesh import GateNode, Mesh

Script = Callable[[Mesh], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    about: str
    script: Script
    has_fault: bool = False
    """Whether it injects a fault. If so, it passes only if a check confirms the fault."""
    needs_a2a: bool = False

    async def run(self, mesh: Mesh) -> None:
        await self.script(mesh)
        checks = current_step.get().checks
        if not any(each["fault"] or not self.has_fault for each in checks):
            raise CheckFailedError("It checked nothing, or did not confirm its fault.")


def scenario(about: str, *, has_fault: bool = False) -> Callable[[Script], Scenario]:
    """Makes a function into a scenario of the same name, with dashes for underscores."""
    return lambda script: Scenario(script.__name__.replace("_", "-"), about, script, has_fault)


def check_quorum(what: str, *receipts: Document) -> None:
    short = [each for each in receipts if not each.get("quorum_met") or each["acks"] < 2]
    check(f"{what} is on two nodes", receipts and not short, short or receipts[0])


def check_missed(what: str, receipt: Document) -> None:
    """Checks that the receipt reports a missed quorum: one copy only, and a reason."""
    holds = receipt.get("quorum_met") is False and receipt["acks"] == 1 and receipt["reason"]
    check(f"{what} is reported as a miss, with the reason", holds, receipt)


def check_refused(what: str, answer: Document, *codes: str) -> None:
    check(f"{what} is refused", answer.get("code") in codes, answer)


async def wait_memories(
    nodes: Iterable[GateNode], namespace: str, expected: dict[str, str]
) -> None:
    """Waits until each node has exactly these memories in the namespace, given as content by id."""
    for node in nodes:
        claim = f"{node.name} shows in {namespace} the {len(expected)} expected"
        await wait_equal(claim, partial(node.contents, namespace), expected)
