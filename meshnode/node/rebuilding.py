"""Rebuilds the views of a stopped node."""

from meshnode.features.registry import REGISTRY
from meshnode.model.home import Home
from meshnode.node.home_lock import lock_home
from meshnode.node.homes import card_of
from meshnode.record.offline import rebuild_store
from meshnode.record.repair.verify import Progress


def rebuild_views(home: Home, progress: Progress) -> int:
    """In one transaction, so it can be interrupted. Returns the number of entries."""
    card = card_of(home)
    with lock_home(home, 0.0, serving=False):
        return rebuild_store(home, card, REGISTRY, progress)
