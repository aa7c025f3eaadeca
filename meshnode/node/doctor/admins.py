"""Whether the mesh could still invite and revoke after losing one host."""

from meshnode.node.doctor.case import Case, unmistakable
from meshnode.node.doctor.findings import Verdicts, listed, ok, shell, warn
from meshnode.runtime.context import Document
from meshnode.trust.scope import EVERYTHING


def check_admins(case: Case) -> Verdicts:
    reports = case.reports()
    me, peers = reports.status, reports.peers
    admins = [node for node in (me, *peers) if node["role"] in ("admin", "root")]
    roots = [node for node in admins if node["role"] == "root"]
    if me in roots and not any(peer["trusted_by"] == "grant" for peer in peers):
        yield ok("No peer came by an invite, so this node depends on no other's authority.")
        return
    lasting = (peer for peer in peers if not peer["ephemeral_s"])
    # In one order on every host that sees the same nodes, so that they all name the same heir.
    members = sorted((me, *lasting), key=lambda node: (_is_away(node), node["name"]))
    heir = next(filter(_could_be_admin, members), None)
    if not roots:
        heir = min(members, key=lambda n: (not n["addresses"], _is_away(n), n["role"] != "admin"))
        yield warn(
            "The mesh has no root, so nobody can make or revoke an admin"
            + ("." if admins else ", and nobody can invite or revoke a member."),
            f"Choose one, such as {heir['name']}. It can then grant anything, and cannot be"
            " revoked. Run this on every host, that one included:",
            shell("meshnode", "peer", "allow", unmistakable(heir), "--admin", "--local"),
        )
    elif len(admins) == 1:
        lone = roots[0]["name"]
        detail = f"{lone} is the only admin. If it is lost, nobody can invite or revoke a member."
        if heir is None:
            invite = case.home.command("peer invite --admin")
            yield warn(
                detail, "Invite a lasting host that listens, and that you trust as much:", invite
            )
            return
        words = shell("peer", "allow", unmistakable(heir), "--admin")
        yield warn(
            detail,
            f"Make a second one, of a host that you trust as much, such as {heir['name']}."
            + (" Run:" if me in roots else f" On {lone}, run:"),
            case.home.command(words) if me in roots else f"meshnode {words}",
        )
    else:
        inviting = listed(node["name"] for node in admins if node["addresses"]) or "none"
        rest = listed(node["name"] for node in admins if not node["addresses"])
        also = f" These can only revoke, as they do not listen: {rest}." if rest else ""
        yield ok(f"These can invite and revoke: {inviting}.{also}")


def _could_be_admin(node: Document) -> bool:
    """Only a node that listens can invite.

    `--admin` makes a root of an enrolled peer, and an admin can grant more than it has.
    """
    if node["role"] != "member" or not node["addresses"]:
        return False
    if "trusted_by" not in node:  # this node, whose operator is asking
        return True
    everything = EVERYTHING.lists().items()
    return node["trusted_by"] == "grant" and all(glob in node[key] for key, (glob,) in everything)


def _is_away(node: Document) -> bool:
    return not node.get("connected", True) and not node["via"]
