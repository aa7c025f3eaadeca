"""A2A's agent cards, which describe a service: one for the node, and one for each agent."""

import json

from a2a import types
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from meshnode import __version__
from meshnode.doors.a2a.settings import Settings
from meshnode.doors.http.app import A2A_PREFIX

TEXT, JSON = "text/plain", "application/json"

_SCHEMES = {
    "apiKey": types.SecurityScheme(
        api_key_security_scheme=types.APIKeySecurityScheme(
            location="header", name="X-API-Key", description="From `meshnode agents token`."
        )
    ),
    "bearer": types.SecurityScheme(
        http_auth_security_scheme=types.HTTPAuthSecurityScheme(
            scheme="Bearer", description="The same API key."
        )
    ),
}
_CERTIFICATE = types.SecurityScheme(mtls_security_scheme=types.MutualTlsSecurityScheme())

_FIELDS = "content, and any of title, namespace, tags, metadata, ttl_secs and quorum"
_FILTERS = "namespace, tags, tier, created_by and limit"
_SKILLS: dict[str, tuple[str, dict[str, object]]] = {
    "remember": (
        f"Store a memory for the agents of the mesh. Takes {_FIELDS}. The task completes at once,"
        " with a receipt that says whether enough nodes have it yet.",
        {"title": "Deploys", "content": "Never deploy on Fridays."},
    ),
    "recall": (
        "Find the memories that bear on a text, by meaning where the node can. Takes context,"
        f" and any of budget_tokens, {_FILTERS}. A message of bare text is a recall too.",
        {"context": "When may I deploy?"},
    ),
    "query": (
        f"Search memories by the words in q, or without q list them. Takes {_FILTERS}.",
        {"q": "deploy", "namespace": "team/**"},
    ),
    "share": (
        f"Store a memory, and keep the task working until enough nodes have it. Takes {_FIELDS}.",
        {"content": "The staging database has moved.", "quorum": 2},
    ),
}


def to_url_segment(agent: str) -> str:
    """Escapes an agent id so that no proxy rewrites it: `a/b` becomes `a~b`, `.` becomes `~.`."""
    return "~." if agent == "." else agent.replace("/", "~")


def from_url_segment(segment: str) -> str:
    return "." if segment == "~." else segment.replace("~", "/")


def of_node(settings: Settings) -> types.AgentCard:
    """The node's card. Anyone can read it, so it names neither the node nor its agents."""
    skills = [
        types.AgentSkill(
            id=name,
            name=name.capitalize(),
            description=description,
            tags=["memory", name],
            examples=[json.dumps({"skill": name, **example})],
            input_modes=[JSON, TEXT] if name == "recall" else [JSON],
        )
        for name, (description, example) in _SKILLS.items()
    ]
    description = (
        'The shared memory of a mesh of agents. Choose a skill with a data part, {"skill": ...}.'
        f" Each agent of the mesh is an A2A agent too, at {A2A_PREFIX}/agents/ID."
    )
    return _card(settings, "", "meshnode", description, skills, [JSON, TEXT])


def of_agent(settings: Settings, agent: str, agent_type: str) -> types.AgentCard:
    skill = types.AgentSkill(
        id="message",
        name="Message",
        description=f"The message becomes mail to {agent}, and its reply completes the task.",
        tags=["mail", *filter(None, [agent_type])],
    )
    description = f"An agent of a meshnode mesh{f', of type {agent_type}' if agent_type else ''}."
    return _card(settings, f"/agents/{to_url_segment(agent)}", agent, description, [skill], [TEXT])


def _card(
    settings: Settings,
    path: str,
    name: str,
    description: str,
    skills: list[types.AgentSkill],
    output_modes: list[str],
) -> types.AgentCard:
    mtls = {"mutualTls": _CERTIFICATE} if settings.http and settings.http.client_ca else {}
    interface = types.AgentInterface(
        url=settings.public_url + A2A_PREFIX + path,
        protocol_binding=TransportProtocol.HTTP_JSON.value,
        protocol_version=PROTOCOL_VERSION_1_0,
    )
    return types.AgentCard(
        name=name,
        description=description,
        supported_interfaces=[interface],
        version=__version__,
        capabilities=types.AgentCapabilities(
            streaming=True, push_notifications=bool(settings.push_hosts), extended_agent_card=False
        ),
        security_schemes={**_SCHEMES, **mtls},
        security_requirements=[
            types.SecurityRequirement(schemes={each: types.StringList() for each in (key, *mtls)})
            for key in _SCHEMES
        ],
        default_input_modes=[TEXT, JSON],
        default_output_modes=output_modes,
        skills=skills,
    )
