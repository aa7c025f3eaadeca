"""The routes of A2A, behind the HTTP door's guard.

The SDK's dispatcher is not used. It reads bodies without a bound, logs a traceback when a stream
is ended from this side, and answers 500 to every refusal that is not the protocol's own.
"""

import hashlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from a2a.types import AgentCard
from a2a.utils.constants import PROTOCOL_VERSION_1_0
from a2a.utils.errors import A2AError, MethodNotFoundError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict
from starlette.types import Receive, Scope, Send

from meshnode.api.operation import Door
from meshnode.doors.a2a import cards, errors, following, messages, parsing, receivers, tasks
from meshnode.doors.a2a.rendering import of_push
from meshnode.doors.a2a.settings import Settings
from meshnode.doors.a2a.visits import Visit
from meshnode.doors.http.app import A2A_CARD, A2A_PREFIX
from meshnode.doors.http.errors import MethodError
from meshnode.doors.http.replies import Headers, Reply
from meshnode.features.services import Services
from meshnode.features.tasks.webhook_client import WebhookClient
from meshnode.features.tasks.webhook_hosts import PushHosts
from meshnode.features.tasks.webhooks import WebhookDelivery
from meshnode.model.errors import MeshnodeError, excerpt

CARD_S = 300

Handler = Callable[[Visit], Awaitable[Reply | None]]


async def extended_card(visit: Visit) -> Reply:
    raise UnsupportedOperationError("There is no extended card. The ordinary one says it all.")


def _path(rest: str) -> re.Pattern[str]:
    """The shortest agent that fits, so that an id with `/` can also be written as it is."""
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
    _path(f"{_TASK}:subscribe"): {"POST": following.subscribe, "GET": following.subscribe},
    _path(_TASK): {"GET": tasks.get_task},
    _path(f"{_TASK}/pushNotificationConfigs"): {
        "POST": receivers.create_push_config,
        "GET": receivers.list_push_configs,
    },
    _path(f"{_TASK}/pushNotificationConfigs/(?P<config>[^/]+)"): {
        "GET": receivers.get_push_config,
        "DELETE": receivers.delete_push_config,
    },
}


class A2aDoor:
    headers: Headers = ((b"a2a-version", PROTOCOL_VERSION_1_0.encode()),)

    def __init__(self, settings: Settings, services: Services) -> None:
        self._settings = settings
        self._services = services
        posting = WebhookClient(PushHosts(settings.push_hosts))
        self._posting = posting if settings.push_hosts else None
        self.pushing = WebhookDelivery(
            services.context,
            services.agents.directory,
            services.agents.api_keys,
            services.task_book,
            posting,
            of_push,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Takes up the tasks and the pushes that the last process left."""
        async with AsyncExitStack() as stack:
            for part in (self.pushing, self._services.task_mail, self._services.task_memories):
                await stack.enter_async_context(part.running())
            yield

    def is_public(self, path: str) -> bool:
        return path == A2A_CARD

    def refusal(self, error: MeshnodeError) -> Reply:
        return errors.reply_to(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._answer(scope)
        except A2AError as refusal:
            reply = errors.reply_to(refusal)
        if reply:
            await reply.send(send)

    async def _answer(self, scope: Scope) -> Reply | None:
        path, method = scope["path"], scope["method"]
        if (match := _CARD.fullmatch(path)) or path == A2A_CARD:
            if method not in ("GET", "HEAD"):
                return _wrong_method(method, "GET, HEAD")
            scope["operation"] = "a2a_card"
            return self._card(scope, self._visit(scope, match) if match else None)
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
        visit = self._visit(scope, match)
        parsing.check_head(visit.http)
        return await handler(visit)

    def _visit(self, scope: Scope, match: re.Match[str]) -> Visit:
        scope["http"].door = Door.A2A
        scope["http"].check_caller()
        agent, task, config = (match.groupdict().get(n) or "" for n in ("agent", "task", "config"))
        return Visit(
            scope["http"], self._services, self._posting, cards.agent_of(agent), task, config
        )

    def _card(self, scope: Scope, visit: Visit | None) -> Reply:
        if visit and visit.agent:
            card = cards.of_agent(self._settings, visit.agent, visit.registration().agent_type)
        else:
            card = cards.of_node(self._settings)
        return _cacheable(scope, card, "private" if visit else "public")


def _cacheable(scope: Scope, card: AgentCard, audience: str) -> Reply:
    body = json.dumps(MessageToDict(card), sort_keys=True).encode()
    tag = b'"%b"' % hashlib.sha256(body).hexdigest()[:32].encode()
    headers = [(b"etag", tag), (b"cache-control", f"{audience}, max-age={CARD_S}".encode())]
    scope["connection"].allow_caching()
    if any(name == b"if-none-match" and tag in value for name, value in scope["headers"]):
        return Reply(304, [b""], headers)
    return Reply(200, [body], headers)


def _wrong_method(method: str, allowed: str) -> Reply:
    error = MethodError(f"This path does not take {method}. Use {allowed}.")
    return errors.reply_to(error, [(b"allow", allowed.encode())])
