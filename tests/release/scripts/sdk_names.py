"""Prints, as JSON, what the installed Python SDK offers and what it demands."""

import dataclasses
import inspect
import json
import typing

import meshnode

offers, demands = [], []
_PROTOCOLS = {
    f"__{name}__"
    for name in ("enter", "exit", "aenter", "aexit", "iter", "next", "aiter", "anext", "len")
}


def describe_call(function, path):
    offers.append(f"{path} is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}")
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in typing.get_args(parameter.annotation):  # Unpack[a TypedDict]
                offers.extend(f"{path}({name}=)" for name in keywords.__annotations__)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            offers.append(f"{path}({parameter.name}=)")
            if parameter.kind is not parameter.KEYWORD_ONLY:
                offers.append(f"{path}({parameter.name}) in place {place}")
            if parameter.default is parameter.empty:
                demands.append([path, f"{path}({parameter.name}=)"])


def describe_class(kind, path):
    offers.append(path)
    fields = [each.name for each in dataclasses.fields(kind)] if is_result(kind) else []
    for name in {*dir(kind), *fields}:
        if name in _PROTOCOLS or not name.startswith("_"):
            offers.append(f"{path}.{name}")
        member = getattr(kind, name, None)
        if not name.startswith("_") and (inspect.isfunction(member) or inspect.ismethod(member)):
            describe_call(member, f"{path}.{name}")


def is_result(kind):
    """Programs read results, and do not construct them."""
    return dataclasses.is_dataclass(kind)


exported = {name: getattr(meshnode, name) for name in meshnode.__all__}
for name, thing in exported.items():
    if inspect.isfunction(thing):
        offers.append(name)
        describe_call(thing, name)
    elif inspect.isclass(thing):
        describe_class(thing, name)
        bases = [other for other, base in exported.items() if base in thing.__mro__]
        offers.extend(f"{name} is a {base}" for base in bases)
        if not is_result(thing) and inspect.isfunction(thing.__init__):
            describe_call(thing.__init__, name)
    else:
        offers.append(name)

# The classes of `client.memory` and the like are not exported. A client connects only when used.
for kind in (meshnode.Client, meshnode.AsyncClient):
    client = kind("ai:alice")
    for name in dir(client):
        part = None if name.startswith("_") else type(getattr(client, name))
        if part and part.__module__.startswith("meshnode"):
            describe_class(part, f"{kind.__name__}.{name}")

print(json.dumps({"offers": offers, "demands": demands}))
