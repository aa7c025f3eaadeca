"""What an operator does and looks at, over and over."""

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
    """What a command that must fail says."""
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
    """Whether or not the recipient's record has come this far yet."""
    return agent.notify(to, payload, allow_unknown=True, **options)


def mail_through(agent, payload):
    """The unread mail, once this message is among it."""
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
