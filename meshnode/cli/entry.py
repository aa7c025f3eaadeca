"""The entry point of `meshnode`. It runs hooks directly, and hands everything else to click."""

import gc
import os
import sys


def main() -> None:
    """Hooks bypass click: it loads slowly, and its exit status 2 would block the agent's action."""
    words = sys.argv[1:]
    if _is_hook(words):
        gc.disable()
        try:
            _import_lazily("google.protobuf.internal.python_message")
            from meshnode.runners.hooks.command import run

            status = run(words)
        except BaseException:  # even a broken installation must not fail a session's turn
            status = 0
        os._exit(status)

    from meshnode.cli.main import main

    main()


def _import_lazily(name: str) -> None:
    """Makes a later `import name` load the module only when it is first used.

    Protobuf imports its pure Python implementation even when it uses the compiled one. That takes a
    fifth of a hook's time.
    """
    from importlib.util import LazyLoader, find_spec, module_from_spec

    if (spec := find_spec(name)) and spec.loader and name not in sys.modules:
        spec.loader = LazyLoader(spec.loader)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        package, _, child = name.rpartition(".")
        setattr(sys.modules[package], child, module)


def _is_hook(words: list[str]) -> bool:
    rest = iter(words)
    for word in rest:
        if word in ("--home", "--agent-id"):
            # If $ID is unset in `--agent-id $ID hook claude`, "hook" looks like the value.
            if next(rest, None) == "hook" and words[-2:-1] == ["hook"] and _is_agent_cli(words[-1]):
                return True
        elif not word.startswith("-"):
            return word == "hook" and not {"-h", "--help"} & set(words)
    return False


def _is_agent_cli(word: str) -> bool:
    from meshnode.runners.agent_clis import AGENT_CLIS

    return word in AGENT_CLIS
