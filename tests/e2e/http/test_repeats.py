"""No parameter or header that is sent twice is dropped in silence."""

import pytest

from tests.e2e.a2a.steps import a2a_node
from tests.e2e.http.steps import api_key, rest, url_of


@pytest.fixture(scope="module")
def client(shared_rig):
    node = a2a_node(shared_rig, "a")
    node.start()
    with rest(node, api_key(node, "alice")) as client:
        client.base_url = url_of(node)
        yield client


@pytest.mark.parametrize(
    ("start", "same", "other"),
    [
        ("/api/v1/inbox?limit=1&limit=", "1", "2"),
        ("/api/v1/recall?q=tea&context=", "tea", "coffee"),
        ("/a2a/v1/tasks?contextId=a&contextId=", "a", "b"),
        ("/a2a/v1/tasks?pageSize=1&page_size=", "1", "2"),
    ],
)
def test_a_parameter_with_two_values_is_refused(client, start, same, other):
    headers = {"A2A-Version": "1.0"}
    assert client.get(start + same, headers=headers).status_code == 200
    refused = client.get(start + other, headers=headers)
    assert refused.status_code == 400 and "Give one" in refused.text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Content-Encoding", ("gzip", "identity")),
        ("Last-Event-ID", ("1", "2")),
        ("A2A-Version", ("0.3", "1.0")),
        ("Mcp-Session-Id", ("a", "b")),
    ],
)
def test_a_header_with_two_values_is_refused(client, name, values):
    assert client.get("/api/v1/agents", headers=[(name, values[1])] * 2).status_code == 200
    refused = client.get("/api/v1/agents", headers=[(name, value) for value in values])
    assert refused.status_code == 400 and "two values" in refused.text
