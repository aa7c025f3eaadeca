"""What the tests send, and what they look for."""

import re
from dataclasses import dataclass
from itertools import count

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.rig import arrived, state_of

_serials = count(1)


@dataclass(frozen=True)
class Mail:
    id: str
    title: str
    payload: str


def only(vendor):
    return pytest.mark.parametrize("vendor", [vendor], ids=[vendor.name])


def send(sender, recipient):
    """Returns once the recipient's node has it. No other text holds its title or its payload."""
    serial = next(_serials)
    title, payload = f"title-{serial}-quince", f"payload-{serial}-medlar"
    receipt = sender.notify(recipient.agent_id, payload, title=title, timeout_s=PATIENCE_S)
    arrived(recipient, receipt)
    return Mail(receipt.id, title, payload)


def notices(request):
    """Returns the count and the sender of each new mail notice in a request."""
    found = re.findall(r"(\d+) new messages? from ([\w-]+)", request.news)
    return [(int(number), sender) for number, sender in found]


def reveals(request, mail):
    return mail.title in request.text or mail.payload in request.text


def becomes(agent, state):
    wait_for(f"{agent.agent_id} to be {state}", lambda: state_of(agent) == state)
