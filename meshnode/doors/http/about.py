"""Routes about the node and its agents."""

from meshnode import __version__
from meshnode.client import requests, responses
from meshnode.doors.calls import OPERATOR
from meshnode.doors.http import inputs, outputs, replies
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import Operations
from meshnode.doors.http.replies import Reply
from meshnode.model.errors import DeniedError
from meshnode.model.names import check_agent_id, fingerprint
from meshnode.wire.v1.api_pb2 import Report, Request, Response

operations = Operations()

_FEATURES = (
    "mail",
    "long_poll",
    "memory",
    "bulk",
    "history",
    "search",
    "recall",
    "interests",
    "call",
    "metrics",
    "mcp",
)


@operations.add("GET", "/health", answer=outputs.Health, public=True)
async def health() -> Reply:
    """Whether the node answers. It needs no key, and tells nothing else."""
    return replies.of({"status": "ok"})


@operations.add("GET", "/capabilities", answer=outputs.Capabilities)
async def capabilities(exchange: Exchange) -> Reply:
    """What this node is and can do, and who the caller is."""
    services = exchange.shared.services
    context = services.context
    optional = {
        "stream": exchange.shared.hub is not None,
        "semantic": services.memory.is_semantic,
        "a2a": exchange.shared.a2a is not None,
    }
    return replies.of(
        {
            "version": __version__,
            "features": [*_FEATURES, *(name for name, present in optional.items() if present)],
            "name": context.policy.members[context.me].card.name,
            "hub_id": fingerprint(context.me),
            "agent_id": exchange.caller or None,
            "operator": not exchange.token.agent_id,
        }
    )


@operations.add("GET", "/agents", answer=outputs.Agents)
async def list_agents(exchange: Exchange) -> Reply:
    """List the agents of the whole mesh."""
    return replies.of(responses.document(await exchange.call(requests.report(Report.TOPIC_AGENTS))))


@operations.add(
    "POST",
    "/agents",
    body=inputs.NewAgent,
    answer=outputs.Registered,
    statuses=(201,),
    registers=True,
)
async def register_agent(exchange: Exchange, body: inputs.NewAgent) -> Reply:
    """Register an agent on this node. It needs an operator key, and is safe to repeat."""
    _check_operator(exchange)
    request = requests.register(check_agent_id(body.agent_id), body.agent_type, body.namespaces)
    response = await register(exchange, request)
    return replies.of({"registered": True, **responses.document(response)}, 201)


async def register(exchange: Exchange, request: Request) -> Response:
    """As the operator, whichever agent X-Agent-Id names."""
    _check_operator(exchange)
    return await exchange.shared.calls.answer(OPERATOR, request)


def _check_operator(exchange: Exchange) -> None:
    if exchange.token.agent_id:
        raise DeniedError(
            "Only an operator key can register agents. Make one on the node's host with"
            " `meshnode agents token --operator`."
        )
