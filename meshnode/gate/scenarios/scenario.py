"""What a scenario is, and the checks that many share."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from meshnode.gate.checks import CheckFailedError, Document, check, current_step, wait_equal
from meshnode.gate.mesh import GateNode, Mesh


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    about: str
    script: Callable[[Mesh], Awaitable[None]]
    has_fault: bool = False
    needs_a2a: bool = False

    async def run(self, mesh: Mesh) -> None:
        await self.script(mesh)
        checks = current_step.get().checks
        if not any(each["fault"] or not self.has_fault for each in checks):
            raise CheckFailedError("It checked nothing, or did not confirm its fault.")


def check_quorum(what: str, *receipts: Document) -> None:
    short = [each for each in receipts if not each.get("quorum_met") or each["acks"] < 2]
    check(f"{what} is on two nodes", receipts and not short, short or receipts[0])


def check_missed(what: str, receipt: Document) -> None:
    holds = receipt.get("quorum_met") is False and receipt["acks"] == 1 and receipt["reason"]
    check(f"{what} is reported as a miss, with the reason", holds, receipt)


def check_refused(what: str, answer: Document, *codes: str) -> None:
    check(f"{what} is refused", answer.get("code") in codes, answer)


async def unread(node: GateNode) -> list[str]:
    return sorted(message["id"] for message in await node.mail())


async def wait_mail(node: GateNode, *receipts: Document) -> None:
    """Exactly these are unread there, each once."""
    ids = sorted(receipt["id"] for receipt in receipts)
    claim = f"the agent on {node.name} has {len(ids)} unread, and they are the ones sent"
    await wait_equal(claim, partial(unread, node), ids)


async def contents(node: GateNode, namespace: str) -> dict[str, str]:
    return {id_: each["content"] for id_, each in (await node.memories(namespace)).items()}


async def wait_memories(
    nodes: Iterable[GateNode], namespace: str, expected: dict[str, str]
) -> None:
    """Each node has exactly these memories there, given as content by id."""
    for node in nodes:
        claim = f"{node.name} shows in {namespace} the {len(expected)} expected"
        await wait_equal(claim, partial(contents, node, namespace), expected)
