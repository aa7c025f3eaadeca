"""The node's key, its trust file and its agents' keys."""

from pathlib import Path

from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.home import Home
from meshnode.model.names import fingerprint, is_probe
from meshnode.model.text import counted
from meshnode.node.config import host_name
from meshnode.node.doctor.case import Case
from meshnode.node.doctor.findings import Verdict, Verdicts, fail, listed, ok, shell, warn
from meshnode.record.copies import read_store
from meshnode.record.trust_copy import Found, find_trust
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import LocalTrust


def check_keys(case: Case) -> Verdicts:
    home = case.need_home()
    try:
        key = SigningKey.load(home.node_key)
        case.has_key = True
    except (FileNotFoundError, InvalidError) as fault:
        cause = str(fault) if isinstance(fault, InvalidError) else f"{home.node_key} is missing."
        if isinstance(fault, InvalidError) or home.store.exists():
            advice = (
                "Take it from a backup, whose file is BACKUP here. Without one, make a new node in"
                " another home and revoke this one."
            )
            yield fail(cause, advice, *_from_backup(home.node_key))
        else:
            yield fail(cause, "If this node is new, make its key:", home.command("init"))
    try:
        LocalTrust.load(home.trust)
        found = _compare_trust(home, key) if case.has_key else None
        case.has_trust = not (found and found.is_lost)
        if not case.has_trust:
            yield _lost_trust(case)
        elif found and found.local != found.in_file:
            state = "older than the store's copy" if home.trust.exists() else "missing"
            advice = "The node writes it anew from its store when it starts:"
            yield warn(f"{home.trust} is {state}.", advice, *case.restart())
            return
    except InvalidError as fault:
        advice = "Take it from a backup, whose file is BACKUP here, and redo later local changes."
        yield fail(str(fault), advice, *_from_backup(home.trust))
    if case.has_key and case.has_trust:
        yield ok(f"This node's fingerprint is {fingerprint(key.public)}.")


def check_agents(case: Case) -> Verdicts:
    me = case.reports().status
    own = [agent for agent in case.own_agents() if not is_probe(agent, me["fingerprint"])]
    if keyless := [agent for agent in own if not _has_key(case.home, agent)]:
        yield warn(
            f"The key file is missing or damaged for {listed(keyless)}.",
            "Make a new key. Mail is kept.",
            *(case.home.command(shell("agents", "register", "--agent-id", a)) for a in keyless),
        )
    else:
        yield ok(f"{counted(len(own), 'agent')} on this node, and none lacks its key.")


def _compare_trust(home: Home, key: SigningKey) -> Found | None:
    """The file against the store's copy. A store's faults are for its own check."""
    card = Card.issue(key, host_name(), ())
    try:
        return read_store(home.store, lambda db: find_trust(db, home.trust, card))
    except StorageError:
        return None


def _lost_trust(case: Case) -> Verdict:
    down, up = case.restart()
    return fail(
        f"{case.home.trust} is missing, though the store shows that this node was in a mesh, so"
        " the node does not start.",
        "No mail is lost. Without a backup, join again with a new invite, or make this node its own"
        " root with `meshnode peer allow ITS_NAME --admin`. With one, whose file is BACKUP here,"
        " run:",
        *(down, *_from_backup(case.home.trust), up),
    )


def _has_key(home: Home, agent: str) -> bool:
    try:
        SigningKey.load(home.agent_key(agent))
    except (OSError, InvalidError):
        return False
    return True


def _from_backup(path: Path) -> tuple[str, str]:
    return shell("unzip", "-o", "BACKUP", path.name, "-d", path.parent), shell("chmod", "600", path)
