"""Keeping root out of a service's home."""

import os
import pwd
import shlex
from contextlib import suppress

from meshnode.model.errors import DeniedError
from meshnode.model.home import Home


def check_owner(home: Home) -> None:
    """Root can open any home, but would leave files there that its owner's node cannot."""
    if os.geteuid() != 0 or not home.node_key.exists():
        return
    if uid := home.node_key.stat().st_uid:
        owner = f"#{uid}"
        with suppress(KeyError):
            owner = pwd.getpwuid(uid).pw_name
        raise DeniedError(
            f"{home.path} belongs to another user. Nothing was changed. Run the command as that"
            f" user: sudo -u {shlex.quote(owner)} meshnode --home {shlex.quote(str(home.path))} ..."
        )
