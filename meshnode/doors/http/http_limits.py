"""What HTTP clients can make a node hold or wait for. `docs/http.md` lists the figures."""

from meshnode.model.limits import KIB, MIB

CONNECTIONS = 2048
AGENT_REQUESTS = 1024  # under way, so that one agent's streams and polls leave room for others
HEAD_BYTES = 64 * KIB
HEADERS = 128
QUERY_FIELDS = 256

HEAD_S = 10.0  # for a TLS handshake too
BODY_S = 60.0
IDLE_S = 75.0  # longer than the 60 s of most proxies, so that they close first
UNREAD_S = 60.0  # for a client that takes nothing of its answer

JSON_BYTES = 16 * MIB
JSON_DEPTH = 64
JSON_VALUES = 250_000
JSON_DIGITS = 400  # in a row; converting them takes quadratic time

SMALL_BYTES = 64 * KIB  # a body that needs no room in the budget
FLIGHT_BYTES = 128 * MIB
CALLER_FLIGHT_BYTES = 64 * MIB
ROOM_S = 10.0
CALLER_READS = 8

STREAM_BYTES = MIB
HEARTBEAT_S = 10.0
