"""All the routes behind the one guard. Another door over HTTP adds its routes here."""

from collections.abc import Callable

from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from meshnode.doors.http import about, interests, mail, memories, stream, tunnel
from meshnode.doors.http.exchange import Shared
from meshnode.doors.http.guard import Guard
from meshnode.doors.http.metrics import Metrics
from meshnode.doors.http.openapi import Description
from meshnode.doors.http.operations import PREFIX, Operation, Resource
from meshnode.doors.http.visitors import Visitors
from meshnode.doors.mcp.route import MCP_PATH, McpRoute
from meshnode.model.errors import NotFoundError, excerpt

_BUSIEST = ("/memories", "/notify", "/call")


def make_app(shared: Shared, visitors: Visitors, connections: Callable[[], int]) -> ASGIApp:
    metrics = Metrics(shared, connections)
    operations = [
        each
        for part in (tunnel, mail, memories, stream, interests, about)
        for each in part.operations
    ]
    operations += metrics.operations
    operations += Description(operations).operations
    # Routes are tried in order.
    by_path: dict[str, list[Operation]] = {PREFIX + path: [] for path in _BUSIEST}
    for each in operations:
        by_path.setdefault(PREFIX + each.path, []).append(each)
    by_path["/metrics"] = metrics.operations
    by_path[MCP_PATH] = McpRoute().operations
    routes = [Route(path, Resource(at_path)) for path, at_path in by_path.items()]
    public = frozenset(PREFIX + each.path for each in operations if each.public)
    router = Router(routes, redirect_slashes=False, default=_not_found)
    return Guard(router, public, shared, visitors, metrics)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFoundError(
        f"There is no route {excerpt(scope['path'])}. {PREFIX}/openapi.json lists them."
    )
