"""`meshnode hook`: one event of a session, told to the node, and mail announced in return."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from meshnode.client.attending import Notice, attend
from meshnode.model.decoding import JSON_BYTES, why_too_large
from meshnode.model.errors import InvalidError, MeshnodeError, UnavailableError
from meshnode.model.routing import IDLE, store_state
from meshnode.runners.dialects import CODEX, GEMINI, Moment
from meshnode.runners.hooks import events as hook_events
from meshnode.runners.hooks import options as hook_options
from meshnode.runners.hooks import subagents as hook_subagents
from meshnode.runners.hooks.events import Event
from meshnode.runners.hooks.session import Session, session_of
from meshnode.wire.v1.api_pb2 import Attend

T = TypeVar("T")

INPUT_S = 2.0
LOCAL_S = 2.0
REMOTE_S = 5.0


def run(words: list[str]) -> int:
    """The exit status: 0, unless a waiter wakes its session.

    A call that was given up may still be under way, so the caller ends with `os._exit`.
    """
    try:
        return _run(hook_options.parse(words))
    except MeshnodeError as error:
        _complain(str(error))
    except Exception as fault:
        _complain(f"{type(fault).__name__}: {fault}")
    return 0


def _run(options: hook_options.Options) -> int:
    data = _within(INPUT_S, _read_input, InvalidError("The input did not end. Close stdin."))
    if os.environ.get("MESHNODE_PASS"):
        return 0
    event = hook_events.parse(options.dialect, data)
    if not event or not (session := session_of(options, event)):
        return 0
    if options.wait:
        from meshnode.runners.hooks.waiter import wait

        return wait(session, options.cli_pid)
    if session.dialect is GEMINI:
        event = hook_subagents.follow(session, event)
    asked = hook_events.question(event)
    try:
        notice = _ask(session, asked)
    except UnavailableError:
        if not session.url:
            store_state(session.home, session.agent_id, asked.report.state)
        # Gemini CLI shows stderr to its user, who need not hear of this after every tool.
        if event.moment is Moment.START:
            raise
        notice = None
    if notice and notice.due:
        _announce(session, event, asked, notice)
    if hook_events.ends_unseen(event) and not session.url:
        store_state(session.home, session.agent_id, IDLE)  # for when the lease has lapsed
    # Codex reports a start only together with the first prompt.
    rests = (notice or asked.report).state == IDLE and event.moment is not Moment.START
    if session.dialect is CODEX and rests:
        from meshnode.runners.hooks.waiter import leave_waiter

        leave_waiter(session, data)
    return 0


def _read_input() -> bytes:
    if os.isatty(0):
        raise InvalidError("A CLI runs this, with an event on stdin. See: meshnode install --help")
    data = bytearray()
    while len(data) <= JSON_BYTES and (piece := os.read(0, 1 << 20)):
        data += piece
    if cause := why_too_large(event := bytes(data)):
        raise InvalidError(f"The event {cause}, so it was ignored. The next will set the state.")
    return event


def _ask(session: Session, asked: Attend) -> Notice:
    late = UnavailableError("The node does not answer. Check it with: meshnode status")
    return _within(REMOTE_S if session.url else LOCAL_S, lambda: attend(session.call, asked), late)


def _announce(session: Session, event: Event, asked: Attend, notice: Notice) -> None:
    from meshnode.runners.hooks.text import announcement

    text = announcement(session, notice)
    output: dict[str, object]
    if event.moment is Moment.TURN_END:
        output = {"decision": session.dialect.go_on, "reason": text}
    else:
        output = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    try:
        os.write(1, json.dumps(output).encode() + b"\n")
    except OSError:
        _ask(session, Attend(occasion=asked.occasion, give_back=True))


def _within(seconds: float, work: Callable[[], T], late: MeshnodeError) -> T:
    """In a thread, because a signal does not interrupt the lookup of a host name."""
    results: list[T] = []
    faults: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as fault:
            faults.append(fault)

    worker = threading.Thread(target=attempt, daemon=True)
    worker.start()
    worker.join(seconds)
    if results:
        return results[0]
    raise faults[0] if faults else late


def _complain(text: str) -> None:
    from meshnode.model.text import safe_line

    with suppress(OSError):
        print(f"meshnode hook: {safe_line(text)}", file=sys.stderr, flush=True)
