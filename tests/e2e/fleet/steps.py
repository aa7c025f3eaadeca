"""Operator commands and waits that the tests of several nodes share."""

import time

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import ask, cli, stop, unread

SLACK = 3
"""Timers are promised for a machine that is not starved. Tests allow this many times as long."""


def invite(node, *flags):
    return ask(node, "peer", "invite", *flags)["token"]


def admit(inviter, newcomer, *flags):
    return ask(newcomer, "join", invite(inviter, *flags))


def refused(node, *words, **options):
    """Runs a command that must fail, and returns its stderr."""
    return cli(node, *words, status=1, **options).err


def peers(node):
    return {peer["name"]: peer for peer in node.status()["peers"]}


def links(node):
    return {name for name, peer in peers(node).items() if peer["connected"]}


def wait_for_links(node, names):
    wait_for(f"{node.name} to be linked with just {names}", lambda: links(node) == set(names))


def wait_for_problem(node, name, words):
    wait_for(
        f"{node.name} to say of {name}: {words}",
        lambda: words in (peers(node)[name]["problem"] or ""),
    )


def wait_for_log(node, words):
    wait_for(f"{node.name} to log: {words}", lambda: words in node.home.log.read_text())


def wait_for_alert(node, words):
    def matching():
        return [alert for alert in node.status()["alerts"] if words in alert]

    return wait_for(f"{node.name} to alert: {words}", matching)[0]


def send(agent, to, payload, **options):
    """Sends even if the recipient's registration has not reached the sender's node yet."""
    return agent.notify(to, payload, allow_unknown=True, **options)


def wait_for_mail(agent, payload):
    """Waits until the agent has this payload, and returns the payloads of all its unread mail."""
    wait_for(f"{agent.agent_id} to get {payload!r}", lambda: payload in unread(agent))
    return unread(agent)


def reconfigure(node, config):
    stop(node)
    node.config = config
    node.home.config.write_text(config.to_text())
    node.start()


def within(promised_s, what, condition):
    began = time.monotonic()
    wait_for(what, condition, SLACK * promised_s)
    print(f"measured: {time.monotonic() - began:.2f} s of {promised_s} s for {what}")
