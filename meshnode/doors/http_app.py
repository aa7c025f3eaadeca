"""Puts every door that is served over HTTP into one app."""

from collections.abc import Callable

from meshnode.api.table import TABLE
from meshnode.doors.console.door import ConsoleDoor
from meshnode.doors.http.app import App, HostRules
from meshnode.doors.http.metrics import Metrics
from meshnode.doors.http.request import DoorState
from meshnode.doors.http.routes import PREFIX, Route, Router, route_of
from meshnode.doors.mcp.route import McpRoute
from meshnode.doors.rest import mail, memories, node, openapi


def rest_routes() -> list[Route]:
    """The handwritten routes, and a generated one for each other row that names a route."""
    written = [each for part in (mail, memories, node) for each in part.routes]
    covered = {each.row for each in written}
    rest = [row for row in TABLE.rows.values() if row.rest and row not in covered]
    return [*written, *map(route_of, rest)]


def make_app(state: DoorState, hosts: HostRules, connections: Callable[[], int]) -> App:
    metrics = Metrics(state, connections)
    rest = openapi.with_own_route([*rest_routes(), *metrics.routes])
    router = Router({PREFIX: rest, "": [*metrics.routes, *McpRoute().routes]})
    return App(router, ConsoleDoor(state), state, hosts, metrics)
