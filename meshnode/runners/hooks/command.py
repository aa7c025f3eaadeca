"""`meshnode hook`: reports one event of a CLI session to the node, and announces any new mail.

It runs after every tool call, so it imports little. It parses its own options, because parser
libraries load slowly and exit with 2, which a CLI takes as an order to block the action.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from meshnode.client.attending import Notice, attend
from meshnode.client.identity import named_agent
from meshnode.model.decoding import JSON_BYTES, why_too_large
from meshnode.model.errors import InvalidError, MeshnodeError, UnavailableError, excerpt
from meshnode.model.home import Home
from meshnode.model.routing import IDLE, store_state
from meshnode.runners.agent_clis import AGENT_CLIS, CLAUDE, CODEX, GEMINI, AgentCli, EventKind
from meshnode.runners.bindings import agent_at
from meshnode.runners.hooks.events import Event, attend_request, is_gemini_compress, parse_event
from meshnode.runners.hooks.session import Session
from meshnode.wire.v1.api_pb2 import Attend

T = TypeVar("T")

INPUT_TIMEOUT_S = 2.0
LOCAL_TIMEOUT_S = 2.0
REMOTE_TIMEOUT_S = 5.0

_SUBAGENT_TOOL = "invoke_agent"
_BETWEEN_TURNS = (EventKind.START, EventKind.PROMPT, EventKind.TURN_END, EventKind.END)

_USAGE = f"Use: meshnode hook {'|'.join(AGENT_CLIS)} [--home DIR] [--agent-id ID] [--wait]"


class Options(NamedTuple):
    cli: AgentCli
    home: str | None
    agent_id: str | None
    wait: bool
    cli_pid: int | None
    """The CLI's process id. A detached waiter needs it, because the CLI is not its ancestor."""


def run(words: list[str]) -> int:
    """Returns the exit status, which is 0 unless --wait wakes the idle session by exiting with 2.

    A call that timed out may still run in a thread, so the caller must end with `os._exit`.
    """
    try:
        return _run(_parse_options(words))
    except MeshnodeError as error:
        _print_error(str(error))
    except Exception as fault:
        _print_error(f"{type(fault).__name__}: {fault}")
    return 0


def _run(options: Options) -> int:
    timeout_error = InvalidError("The input did not end. Close stdin.")
    data = _with_timeout(INPUT_TIMEOUT_S, _read_input, timeout_error)
    if os.environ.get("MESHNODE_PASS"):  # `meshnode run` started this CLI, and reports the state
        return 0
    event = parse_event(options.cli, data)
    if not event or not (session := _find_session(options, event)):
        return 0
    if options.wait:
        from meshnode.runners.hooks.waiter import wait

        return wait(session, options.cli_pid)
    if session.cli is GEMINI:
        event = _track_subagents(session, event)
    request = attend_request(event)
    try:
        notice = _attend(session, request)
    except UnavailableError:
        if not session.url:
            store_state(session.home, session.agent_id, request.report.state)
        # Gemini CLI shows stderr to its user, so a stopped node is reported only at the start.
        if event.kind is EventKind.START:
            raise
        notice = None
    if notice and notice.due:
        _announce(session, event, request, notice)
    if is_gemini_compress(event) and not session.url:
        # No event follows /compress, so the node needs this once the "compacting" state expires.
        store_state(session.home, session.agent_id, IDLE)
    # Codex sends its start event together with the first prompt, so it is not idle then.
    is_idle = (notice or request.report).state == IDLE and event.kind is not EventKind.START
    if session.cli is CODEX and is_idle:
        from meshnode.runners.hooks.waiter import spawn_waiter

        spawn_waiter(session, data)
    return 0


def _parse_options(words: list[str]) -> Options:
    values: dict[str, str] = {}
    names = []
    rest = iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in ("--home", "--agent-id", "--cli-pid"):
            value = value if equals else next(rest, "")
            if not value:
                raise InvalidError(f"{option} needs a value. {_USAGE}")
            if values.setdefault(option, value) != value:
                raise InvalidError(f"{option} was given different values. Give it once. {_USAGE}")
        elif word in ("--wait", "--json"):
            values[word] = ""
        elif word.startswith("-"):
            raise InvalidError(f"{excerpt(word)} is no option. {_USAGE}")
        else:
            names.append(word.lower())
    if len(names) != 2 or names[1] not in AGENT_CLIS:
        raise InvalidError(f"Name one CLI. {_USAGE}")
    pid = values.get("--cli-pid", "")
    return Options(
        AGENT_CLIS[names[1]],
        values.get("--home"),
        values.get("--agent-id"),
        "--wait" in values,
        int(pid) if pid.isdecimal() else None,
    )


def _find_session(options: Options, event: Event) -> Session | None:
    """Returns None if no agent is named and the session's folder is not bound to one."""
    cli, home = options.cli, Home.locate(options.home)
    # Claude Code's `cwd` changes with each `cd`, but the session must stay the same agent.
    project = os.environ.get("CLAUDE_PROJECT_DIR") if cli is CLAUDE else None
    folder = Path(project or event.folder)
    if not (agent_id := named_agent(options.agent_id) or agent_at(home, folder, cli.name)):
        return None
    url = os.environ.get("MESHNODE_URL", "").strip()
    if url and options.home and os.path.exists(home.node_key):  # noqa: PTH110 (Path.exists can raise)
        url = ""
    return Session(cli, event.session_id, agent_id, home, url)


def _track_subagents(session: Session, event: Event) -> Event:
    """Reports a subagent's finished tool as BEFORE_TOOL, since the parent's tool is still running.

    Gemini CLI's events do not say whether a subagent caused them. So a file counts the running
    subagents, one byte each, from the start and end events of the tool that runs them.
    """
    counter = session.home.subagents(session.agent_id)
    with suppress(OSError):
        if event.kind in _BETWEEN_TURNS:  # reset, because a cancelled tool sends no end event
            counter.unlink()
        elif event.tool == _SUBAGENT_TOOL and event.kind is EventKind.BEFORE_TOOL:
            session.home.path.mkdir(0o700, parents=True, exist_ok=True)
            counter.touch(0o600)
            with counter.open("ab") as file:
                file.write(b".")
        elif event.kind is EventKind.AFTER_TOOL:
            running = counter.stat().st_size
            if running and event.tool == _SUBAGENT_TOOL:
                running -= 1
                os.truncate(counter, running)
            if running:
                return event._replace(kind=EventKind.BEFORE_TOOL)
    return event


def _read_input() -> bytes:
    if os.isatty(0):
        raise InvalidError("A CLI runs this, with an event on stdin. See: meshnode install --help")
    data = bytearray()
    while len(data) <= JSON_BYTES and (piece := os.read(0, 1 << 20)):
        data += piece
    if cause := why_too_large(event := bytes(data)):
        raise InvalidError(f"The event {cause}, so it was ignored. The next will set the state.")
    return event


def _attend(session: Session, request: Attend) -> Notice:
    timeout_error = UnavailableError("The node does not answer. Check it with: meshnode status")
    timeout_s = REMOTE_TIMEOUT_S if session.url else LOCAL_TIMEOUT_S
    return _with_timeout(timeout_s, lambda: attend(session.call, request), timeout_error)


def _announce(session: Session, event: Event, request: Attend, notice: Notice) -> None:
    from meshnode.runners.hooks.announcement import announcement

    text = announcement(session, notice)
    output: dict[str, object]
    if event.kind is EventKind.TURN_END:
        output = {"decision": session.cli.continue_decision, "reason": text}
    else:
        output = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    try:
        os.write(1, json.dumps(output).encode() + b"\n")
    except OSError:
        _attend(session, Attend(occasion=request.occasion, give_back=True))


def _with_timeout(seconds: float, work: Callable[[], T], timeout_error: MeshnodeError) -> T:
    """Runs `work` in a thread, because an alarm signal would not interrupt a host name lookup."""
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
    raise faults[0] if faults else timeout_error


def _print_error(text: str) -> None:
    from meshnode.model.text import safe_line

    with suppress(OSError):
        print(f"meshnode hook: {safe_line(text)}", file=sys.stderr, flush=True)
