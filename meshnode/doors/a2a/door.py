"""The routes of A2A, mounted in the HTTP app, which has checked the API key.

The A2A SDK's dispatcher is not used, because it reads bodies of any size, logs a traceback when the
server ends a stream, and answers 500 to every refusal that is not the protocol's own.
"""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from a2a.utils.constants import PROTOCOL_VERSION_1_0
from a2a.utils.errors import A2AError, MethodNotFoundError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict
from starlette.types import Receive, Scope, Send

from meshnode.api.operation import Door
from meshnode.doors.a2a import cards, messages, parsing, rendering, streams, tasks
from meshnode.doors.a2a.request import A2aRequest
from meshnode.doors.a2a.settings import Settings
from meshnode.doors.http.app import A2A_CARD, A2A_PREFIX
from meshnode.doors.http.replies import Headers, MethodError, Reply
from meshnode.features.tasks.service import TaskService
from meshnode.model.errors import MeshnodeError, excerpt

CARD_CACHE_S = 300

Handler = Callable[[A2aRequest], Awaitable[Reply | None]]


async def extended_card(call: A2aRequest) -> Reply:
    raise UnsupportedOperationError("There is no extended card. The ordinary one says it all.")


def _path(rest: str) -> re.Pattern[str]:
    """A route's pattern. An agent id may contain an unescaped `/`, so the shortest id is taken."""
    return re.compile(f"{A2A_PREFIX}(?:/agents/(?P<agent>.{{1,130}}?))??{rest}")


_TASK = "/tasks/(?P<task>[^/]+)"
_CARD = _path(re.escape(A2A_CARD))
_ROUTES: dict[re.Pattern[str], dict[str, Handler]] = {
    _path("/message:send"): {"POST": messages.send_message},
    _path("/message:stream"): {"POST": messages.stream_message},
    _path("/extendedAgentCard"): {"GET": extended_card},
    _path("/tasks"): {"GET": tasks.list_tasks},
    _path(f"{_TASK}:cancel"): {"POST": tasks.cancel_task},
    # The specification's text says POST, and its proto file GET.
    _path(f"{_TASK}:subscribe"): {"POST": streams.subscribe, "GET": streams.subscribe},
    _path(_TASK): {"GET": tasks.get_task},
    _path(f"{_TASK}/pushNotificationConfigs"): {
        "POST": tasks.create_push_config,
        "GET": tasks.list_push_configs,
    },
    _path(f"{_TASK}/pushNotificationConfigs/(?P<config>[^/]+)"): {
        "GET": tasks.get_push_config,
        "DELETE": tasks.delete_push_config,
    },
}


class A2aDoor:
    headers: Headers = ((b"a2a-version", PROTOCOL_VERSION_1_0.encode()),)

    def __init__(self, settings: Settings, service: TaskService) -> None:
        self._settings = settings
        self._tasks = service

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._tasks.running(self._settings.push_hosts, rendering.of_push)

    def is_public(self, path: str) -> bool:
        return path == A2A_CARD

    def refusal(self, error: MeshnodeError) -> Reply:
        return rendering.error_reply(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._answer(scope)
        except A2AError as refusal:
            reply = rendering.error_reply(refusal)
        if reply:
            await reply.send(send)

    async def _answer(self, scope: Scope) -> Reply | None:
        path, method = scope["path"], scope["method"]
        if (match := _CARD.fullmatch(path)) or path == A2A_CARD:
            if method not in ("GET", "HEAD"):
                return _wrong_method(method, "GET, HEAD")
            scope["operation"] = "a2a_card"
            return self._card(scope, self._request(scope, match) if match else None)
        matches = [found for route in _ROUTES if (found := route.fullmatch(path))]
        if not matches:
            raise MethodNotFoundError(
                f"There is no route {excerpt(path)}. This node serves A2A's HTTP+JSON binding,"
                f" such as POST {A2A_PREFIX}/message:send, and neither JSON-RPC nor gRPC."
            )
        match = min(matches, key=lambda found: len(found["agent"] or ""))
        if (handler := _ROUTES[match.re].get(method)) is None:
            return _wrong_method(method, ", ".join(_ROUTES[match.re]))
        scope["operation"] = f"a2a_{handler.__name__}"
        call = self._request(scope, match)
        parsing.check_version_and_query(call.http)
        return await handler(call)

    def _request(self, scope: Scope, match: re.Match[str]) -> A2aRequest:
        scope["http"].door = Door.A2A
        scope["http"].check_caller()
        agent, task, config = (match.groupdict().get(n) or "" for n in ("agent", "task", "config"))
        return A2aRequest(scope["http"], self._tasks, cards.from_url_segment(agent), task, config)

    def _card(self, scope: Scope, call: A2aRequest | None) -> Reply:
        if call and call.agent:
            card = cards.of_agent(self._settings, call.agent, self._tasks.agent_type(call.agent))
        else:
            card = cards.of_node(self._settings)
        body = json.dumps(MessageToDict(card), sort_keys=True).encode()
        tag = b'"%b"' % hashlib.sha256(body).hexdigest()[:32].encode()
        caching = f"{'private' if call else 'public'}, max-age={CARD_CACHE_S}"
        headers = [(b"etag", tag), (b"cache-control", caching.encode())]
        scope["connection"].allow_caching()
        if any(name == b"if-none-match" and tag in value for name, value in scope["headers"]):
            return Reply(304, [b""], headers)
        return Reply(200, [body], headers)


def _wrong_method(method: str, allowed: str) -> Reply:
    error = MethodError(f"This path does not take {method}. Use {allowed}.")
    return rendering.error_reply(error, [(b"allow", allowed.encode())])
