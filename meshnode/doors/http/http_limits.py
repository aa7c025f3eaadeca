"""Limits on what HTTP clients can make a node hold or wait for. `docs/http.md` lists them."""

from meshnode.model.limits import KIB, MIB

CONNECTIONS = 2048
AGENT_REQUESTS = 1024  # One agent's streams and long polls must leave connections for others.
HEAD_BYTES = 64 * KIB  # The URL and the headers together.
HEADERS = 128
QUERY_FIELDS = 256

HEAD_S = 10.0  # The time to send the headers, and also to finish a TLS handshake.
BODY_S = 60.0
IDLE_S = 75.0  # Most proxies close an idle connection after 60 s, and they should close first.
UNREAD_S = 60.0  # How long a client may read nothing of its response.

JSON_BYTES = 16 * MIB
JSON_DEPTH = 64
JSON_VALUES = 250_000
JSON_DIGITS = 400  # The digits of one number. Converting them takes quadratic time.

SMALL_BYTES = 64 * KIB  # A body up to this size does not count against the next two limits.
FLIGHT_BYTES = 128 * MIB  # All the large bodies that are in memory at once.
CALLER_FLIGHT_BYTES = 64 * MIB  # The same for one API key.
ROOM_S = 10.0  # How long a large body may wait for room under those two limits.
CALLER_READS = 8  # The large responses that one caller can have in progress.

STREAM_BYTES = MIB  # The unsent events of one stream.
HEARTBEAT_S = 10.0
