"""The figures in docs/limits.md are those in the code."""

import re
from pathlib import Path

from meshnode.cli.commands import memory_import
from meshnode.doors import api_socket, schemas
from meshnode.doors.http import http_limits
from meshnode.features.mail import catch_up
from meshnode.features.mail import reader as reading
from meshnode.features.mail.tables import catch_up as kept_mail
from meshnode.features.mail.tables import retention
from meshnode.features.memory import queries as memory_reads
from meshnode.features.memory import reader as memory_reader
from meshnode.features.turns import announcements
from meshnode.federation import channels, discovery, pacing, server, streams
from meshnode.ipc import server as local
from meshnode.model import decoding, globs, limits, toml_files
from meshnode.node import process, recovery
from meshnode.record import writer as threads
from meshnode.replication import bodies, gossip, positions, responder, sender, state, tracing
from meshnode.replication import streams as links
from meshnode.runners.install import settings_files
from meshnode.trust import cards, policy
from meshnode.wake import history
from meshnode.wake import server as hub_server

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
UNITS = {"KiB": limits.KIB, "MiB": limits.MIB, "h": 3600, "days": 86_400, "": 1}

IN_THE_CODE = {
    "Payload": [limits.PAYLOAD_BYTES],
    "Title": [limits.TITLE_CHARS],
    "Dedupe key, conversation, correlation, agent type": [limits.LABEL_CHARS],
    "Context references": [limits.CONTEXT_REFS, limits.CONTEXT_REF_CHARS],
    "Quorum": [limits.QUORUM, limits.QUORUM_TIMEOUT_S],
    "Rows of a page": [limits.PAGE_ROWS],
    "Bytes of a page": [limits.PAGE_BYTES],
    "One wait for mail": [limits.WAIT_S],
    "Delegation, state lease": [limits.DELEGATION_S, limits.LEASE_S],
    "Session id": [limits.SESSION_CHARS],
    "A budget of the loop guard": [limits.BUDGET],
    "Patterns in a list of a scope": [limits.SCOPE_GLOBS],
    "Addresses of a node": [limits.ADDRESSES],
    "Invite": [limits.INVITE_S, limits.INVITE_USES],
    "Handover after a removal for absence": [policy.HANDOVER_S],
    "Card": [cards.CARD_BYTES],
    "Logs in the cut of a grant or revocation": [limits.CUT_LOGS],
    "Agent states in a status": [gossip.AGENT_STATES, gossip.AGENT_SESSIONS],
    "Open invites": [limits.OPEN_INVITES],
    "Namespace": [globs.NAMESPACE_SEGMENTS, globs.NAMESPACE_CHARS],
    "Tags": [limits.TAGS],
    "Tag, tier, source": [limits.LABEL_CHARS],
    "Metadata": [limits.METADATA_BYTES, limits.JSON_DEPTH],
    "Memories in one call": [limits.BULK_MEMORIES],
    "Query": [limits.QUERY_CHARS],
    "Namespace patterns of an agent or a listener": [limits.AGENT_GLOBS],
    "Namespaces in a listing": [limits.NAMESPACES],
    "Conflicts shown with a memory": [memory_reads.CONFLICT_BYTES],
    "Versions that one edit replaces": [limits.PARENTS],
    "Memory queries": [memory_reader.AGENT_READS],
    "Changes kept for a reconnect": [history.REMEMBERED_CHANGES],
    "Interest": [limits.INTEREST_CHARS],
    "Interests": [limits.AGENT_INTERESTS, limits.INTERESTS],
    "Line of an import": [memory_import.LINE_CHARS, decoding.JSON_VALUES],
    "Line to `meshnode mcp`": [http_limits.JSON_BYTES, http_limits.JSON_VALUES],
    "A hook's event, a JSON file of settings": [decoding.JSON_BYTES, decoding.JSON_VALUES],
    "A CLI's settings in TOML": [settings_files.TOML_BYTES],
    "Unanswered wakes in a row": [announcements.ATTEMPTS],
    "Connections that have not logged in": [local._MAX_ANONYMOUS],
    "Login": [local._LOGIN_BYTES, limits.LOGIN_S],
    "Sessions": [limits.SESSIONS, limits.AGENT_SESSIONS],
    "Request": [limits.REQUEST_BYTES],
    "JSON values in a request": [schemas.REQUEST_VALUES],
    "Response": [limits.RESPONSE_BYTES],
    "In flight in a session": [api_socket.SESSION_REQUESTS, api_socket.SESSION_BYTES],
    "In flight for an agent": [api_socket.AGENT_REQUESTS, api_socket.AGENT_BYTES],
    "Requests in one time slice": [api_socket.SLICE_REQUESTS],
    "Pages, reports and traces being made": [api_socket.SESSION_SLOTS],
    "Inbox queries": [reading.AGENT_READS],
    "Answers that an agent has not read": [api_socket.UNREAD_BYTES],
    "Hints that a listener has not read": [hub_server.QUEUED_BYTES],
    "Hints kept for a reconnect": [history.REMEMBERED],
    "A catch-up without progress": [catch_up.STALL_S, catch_up.ABSENCE_S],
    "Kept-back mail released in one commit": [kept_mail.RELEASE_ROWS, kept_mail.RELEASE_BYTES],
    "Connections": [limits.CONNECTIONS],
    "TLS handshake": [channels.HANDSHAKE_S],
    "Connection without a call": [channels.IDLE_S],
    "Calls on a connection": [channels.CALLS],
    "gRPC message": [channels.MESSAGE_BYTES],
    "Nodes removed for absence that may dial in": [server.HANDOVERS],
    "Joins": [server.JOINS, server.JOIN_BYTES],
    "Streams with one peer": [links.STREAMS_PER_PEER],
    "Silence": [links.GREETING_S, links.SILENCE_S, links.OLD_SILENCE_S],
    "A frame that comes in pieces": [links.FRAME_BYTES],
    "The slowest progress of a frame": [links.SLOWEST_BYTES_PER_S],
    "Pause after a batch that the disk refused": [state.FIRST_PAUSE_S, state.LONGEST_PAUSE_S],
    "Frames in one time slice": [streams.SLICE_FRAMES],
    "Batch": [limits.BATCH_ENTRIES, limits.BATCH_HEADER_BYTES, limits.BATCH_BODY_BYTES],
    "Header": [limits.HEADER_BYTES],
    "Window": [sender.WINDOW_BYTES, sender.WINDOW_BATCHES],
    "A backlog's share of the window": [sender.BACKLOG_BYTES, sender.BACKLOG_BATCHES],
    "Unsent to a peer": [pacing.QUEUED_BYTES],
    "A peer's questions about stored entries": [responder.MAX_REQUESTS],
    "Fetched bodies on their way to the disk": [bodies.QUEUED_ANSWERS],
    "A peer's trace queries": [tracing.MAX_QUERIES, tracing.REMEMBER_S],
    "Status, trace query, trace reply": [
        gossip.STATUS_BYTES,
        tracing.QUERY_BYTES,
        tracing.REPLY_BYTES,
    ],
    "Origins that a peer follows": [positions.MAX_FOLLOWED],
    "Logs of one origin": [state.LOGS_PER_ORIGIN],
    "Bodies of held entries": [limits.HELD_BODY_BYTES],
    "Descriptors": [process.DESCRIPTORS],
    "Jobs in one commit": [threads.GROUP_JOBS],
    "One step of retention": [retention.STEP_MESSAGES, retention.STEP_BYTES],
    "`node.log`": [process.LOG_BYTES],
    "Log lines about refused calls": [server.LINES, server.REPEAT_S],
    "Nodes seen by mDNS": [discovery.MAX_NEIGHBOURS],
    "`config.toml`": [toml_files.FILE_BYTES],
    "A backup's files, other than the store": [recovery._SMALL_BYTES],
}


def figures(cell):
    found = re.findall(r"(\d+(?:,\d{3})*)(?: (KiB|MiB|h|days)\b)?", cell)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


def test_the_page_of_limits_has_the_figures_of_the_code():
    rows = re.findall(r"^\| (.+?) \| (\d.*?) \|", PAGE.read_text(), re.MULTILINE)
    assert {name: figures(value) for name, value in rows} == IN_THE_CODE


def test_full_sockets_leave_descriptors_for_the_store_and_for_dialling():
    sockets = 2 * (limits.SESSIONS + local._MAX_ANONYMOUS) + limits.CONNECTIONS
    assert process.DESCRIPTORS - sockets > 500
