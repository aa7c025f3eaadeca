"""Finds what the features register with the record: `REGISTERED` in each feature's `kinds.py`."""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

from meshnode import features
from meshnode.record.kinds import Registry

_MODULES = sorted(
    f"{features.__name__}.{each.name}.kinds"
    for each in iter_modules(features.__path__)
    if each.ispkg
)

REGISTRY = Registry(
    *(part for name in _MODULES if find_spec(name) for part in import_module(name).REGISTERED)
)
