"""Nodes with A2A on, and the official client for them, made to block."""

import asyncio
import uuid
from contextlib import ExitStack

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from anyio.from_thread import start_blocking_portal
from google.protobuf.json_format import MessageToDict, ParseDict

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.http.steps import api_key, patched_node, url_of

QUICK_RETRIES = """
from meshnode.features.tasks import webhooks
webhooks.FIRST_BACKOFF_S = webhooks.LONGEST_BACKOFF_S = 0.05
"""


def a2a_node(rig, name, code=None, *, forked=True, **settings):
    """A node that is not started. With `code` it is a process, as `patched_node` describes."""
    address = rig.free_address()
    settings = {
        "http_listen": address,
        "a2a_enabled": True,
        "a2a_public_url": f"http://{address}",
        "a2a_push_hosts": ("127.0.0.1",),
        **settings,
    }
    if code:
        return patched_node(rig, name, code, forked=forked, **settings)
    return rig.add(name, **settings)


def linked(rig, *nodes):
    rig.start(nodes)
    rig.enroll_all()
    rig.converge()
    return nodes


def message(*parts, **fields):
    """Builds an A2A message. A string becomes a text part, and any other value a data part."""
    made = [{"text": part} if isinstance(part, str) else {"data": part} for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": made, **fields}


def state(document):
    """Returns the state of a task or a stream's event, or None for an artifact event."""
    inner = document.get("task") or document.get("statusUpdate") or document
    return inner.get("status", {}).get("state", "").removeprefix("TASK_STATE_").lower() or None


def note(task):
    return task["status"].get("message", {"parts": [{"text": ""}]})["parts"][0]["text"]


def outputs(task):
    parts = (part for artifact in task.get("artifacts", ()) for part in artifact["parts"])
    return [part.get("data", part.get("text")) for part in parts]


def next_mail(agent):
    """Waits for the agent's next message, and marks it as shown."""
    return next(iter(agent.inbox(wait_s=PATIENCE_S)))


class Caller:
    """An agent with an API key, which calls the node or one of the mesh's agents."""

    def __init__(self, node, agent_id):
        self.node, self.agent_id, self.key = node, agent_id, api_key(node, agent_id)
        self._stack = ExitStack()

    def __enter__(self):
        self._portal = self._stack.enter_context(start_blocking_portal())
        options = {"timeout": PATIENCE_S, "trust_env": False, "verify": False}
        pool = httpx.AsyncClient(headers={"X-API-Key": self.key}, **options)
        self._pool = self._stack.enter_context(self._portal.wrap_async_context_manager(pool))
        headers = {"X-API-Key": self.key, "A2A-Version": "1.0"}
        self.http = self._stack.enter_context(
            httpx.Client(base_url=f"{url_of(self.node)}/a2a/v1", headers=headers, **options)
        )
        return self

    def __exit__(self, *_):
        self._stack.close()

    def to(self, agent=None):
        """Returns a client for the node or an agent, found through its agent card."""
        url = url_of(self.node)
        if agent:
            url += f"/a2a/v1/agents/{getattr(agent, 'agent_id', agent)}"
            wait_for(
                "its card", lambda: self.http.get(f"{url}/.well-known/agent-card.json").is_success
            )
        return Official(self._portal, self._pool, url)


class Official:
    """The official A2A client, made blocking. It takes and returns ProtoJSON."""

    def __init__(self, portal, pool, url):
        self._portal = portal
        self._plain, self._streaming = (
            portal.call(
                create_client,
                url,
                ClientConfig(
                    streaming=streaming,
                    httpx_client=pool,
                    supported_protocol_bindings=["HTTP+JSON"],
                ),
            )
            for streaming in (False, True)
        )

    def send(self, message, **configuration):
        [answer] = self._events(self._plain.send_message(_sending(message, configuration)))
        return answer.get("task") or answer["message"]

    def start(self, message, **configuration):
        return self.send(message, returnImmediately=True, **configuration)

    def stream(self, message, **configuration):
        return self._events(self._streaming.send_message(_sending(message, configuration)))

    def subscribe(self, task):
        return self._events(self._streaming.subscribe(types.SubscribeToTaskRequest(id=task["id"])))

    def skill(self, skill, **fields):
        answer = self.send(message({"skill": skill, **fields}))
        return answer["parts"][0]["data"] if "parts" in answer else outputs(answer)[0]

    def get(self, task, **fields):
        return self._call("get_task", types.GetTaskRequest, id=task["id"], **fields)

    def until(self, task, wanted):
        return wait_for(wanted, lambda: state(now := self.get(task)) == wanted and now)

    def list(self, **fields):
        return self._call("list_tasks", types.ListTasksRequest, **fields)

    def cancel(self, task):
        return self._call("cancel_task", types.CancelTaskRequest, id=task["id"])

    def add_config(self, task, **fields):
        method, kind = "create_task_push_notification_config", types.TaskPushNotificationConfig
        return self._call(method, kind, taskId=task["id"], **fields)

    def config(self, task, id_):
        kind = types.GetTaskPushNotificationConfigRequest
        return self._call("get_task_push_notification_config", kind, taskId=task["id"], id=id_)

    def configs(self, task, **fields):
        kind = types.ListTaskPushNotificationConfigsRequest
        return self._call("list_task_push_notification_configs", kind, taskId=task["id"], **fields)

    def delete_config(self, task, id_):
        kind = types.DeleteTaskPushNotificationConfigRequest
        self._call("delete_task_push_notification_config", kind, taskId=task["id"], id=id_)

    def _call(self, method, kind, **fields):
        answer = self._portal.call(getattr(self._plain, method), ParseDict(fields, kind()))
        return answer and MessageToDict(answer)

    def _events(self, events):
        async def following():
            async with asyncio.timeout(PATIENCE_S):  # heartbeats keep the client's from firing
                return await anext(events, None)

        while (event := self._portal.call(following)) is not None:
            yield MessageToDict(event)


def _sending(message, configuration):
    document = {"message": message, "configuration": configuration}
    return ParseDict(document, types.SendMessageRequest())


def refusal(response, status, reason):
    """The text of an error, which must be in the binding's form."""
    assert response.status_code == status, response.text[:2000]
    assert response.headers["content-type"] == "application/a2a+json"
    assert response.headers["a2a-version"] == "1.0"
    error = response.json()["error"]
    assert (error["code"], error["details"][0]["reason"]) == (status, reason), error
    assert error["details"][0]["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
    return error["message"]
