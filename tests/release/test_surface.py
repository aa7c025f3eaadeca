"""Nothing that a past release offered is gone. What it offered is read from the release itself.

A surface is a list of what it `offers`, and of what it `demands`, as pairs of an owner and a name.
New things may demand what they like, but an old command or call may demand nothing new.
"""

import json
import re
import sys
from pathlib import Path

import pytest
from a2a.types import a2a_pb2
from google.api import annotations_pb2
from prometheus_client.parser import text_string_to_metric_families

from tests.release.hosts import ask_mcp, start
from tests.release.releases import run


def assert_kept(before, after, *, example):
    """The example shows that the surface was really read."""
    assert example in before["offers"]
    assert sorted(set(before["offers"]) - set(after["offers"])) == []
    demanded = [each for each in after.get("demands", ()) if each[0] in before["offers"]]
    assert [each for each in demanded if each not in before["demands"]] == []


class SchemaSurface(dict):
    """The surface of JSON schemas."""

    def __init__(self):
        super().__init__(offers=[], demands=[])

    def add(self, path, schema, document, *, is_input, within=()):
        self["offers"].append(path)
        if not isinstance(schema, dict):
            return
        inner = [
            (path, each) for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())
        ]
        if (reference := schema.get("$ref")) and reference not in within:
            target, within = document, (*within, reference)
            for key in reference.split("/")[1:]:
                target = target[key]
            inner.append((path, target))
        if "items" in schema:
            inner.append((f"{path}[]", schema["items"]))
        inner += [(f"{path}.{name}", each) for name, each in schema.get("properties", {}).items()]
        for inner_path, each in inner:
            self.add(inner_path, each, document, is_input=is_input, within=within)

        types = schema.get("type", [])
        types = [types] if isinstance(types, str) else types
        self["offers"] += [f"{path}: {each}" for each in types if is_input or each != "null"]
        self["offers"] += [f"{path} = {each}" for each in schema.get("enum", ())]
        if is_input:
            self["demands"] += [[path, name] for name in schema.get("required", ())]


@pytest.fixture(scope="module")
def nodes(shared_fleet, old, new):
    """One of each version. They are peers and have had mail, so that every metric has a sample."""
    nodes = shared_fleet.add("old", old, a2a=True), shared_fleet.add("new", new, a2a=True)
    start(*nodes)
    nodes[1].join(nodes[0])
    for node, other in (nodes, nodes[::-1]):
        node.wait_until_level(other)
        node.register(node.name)
        node.send(node.name, node.name, "Hello.")
    return nodes


def test_commands_and_flags(old, new):
    before, after = (json.loads(each.script("commands.py")) for each in (old, new))
    assert_kept(before, after, example="meshnode notify --priority = urgent")


def test_python_sdk_names_and_parameters(old, new):
    before, after = (json.loads(each.script("sdk_names.py")) for each in (old, new))
    assert_kept(before, after, example="AsyncClient.memory.store(tags=)")


def test_rest_routes_with_their_parameters_and_fields(nodes):
    def surface(node):
        found, document = SchemaSurface(), node.rest("GET /openapi.json")
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                route = f"{method.upper()} {path.removeprefix('/api/v1')}"
                found["offers"].append(route)
                for each in operation.get("parameters", ()):
                    name = f"{route} {each['in']} {each['name']}"
                    found.add(name, each.get("schema"), document, is_input=True)
                    found["demands"] += [[route, name]] * each.get("required", False)
                bodies = {"takes": operation.get("requestBody", {}), **operation["responses"]}
                for role, body in bodies.items():
                    for media, each in body.get("content", {}).items():
                        name = f"{route} {role} {media}"
                        found.add(name, each.get("schema"), document, is_input=role == "takes")
        return found

    assert_kept(*map(surface, nodes), example="POST /notify takes application/json.title: string")


def test_the_routes_beside_rest(nodes):
    """Each route of A2A's definition, and the other doors, answers an empty request as it did."""
    routes = [("GET", "/metrics"), ("GET", "/console/"), ("POST", "/mcp")]
    routes.append(("GET", "/.well-known/agent-card.json"))
    for method in a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods:
        rule = method.GetOptions().Extensions[annotations_pb2.http]
        verb = rule.WhichOneof("pattern")
        routes.append((verb.upper(), "/a2a/v1" + re.sub(r"\{.*?\}", "x", getattr(rule, verb))))

    def surface(node):
        offers = []
        for method, path in routes:
            response = node.request(method, path, node.name)
            reasons = re.findall(r'"reason": ?"([A-Z_]+)"', response.text)
            if "METHOD_NOT_FOUND" not in reasons:
                offers.append(" ".join([method, path, str(response.status_code), *reasons]))
        card = node.http.get("/.well-known/agent-card.json").json()
        offers += [f"skill {skill['id']}" for skill in card["skills"]]
        offers += [f"feature {name}" for name in node.rest("GET /capabilities")["features"]]
        return {"offers": offers}

    assert_kept(*map(surface, nodes), example="GET /a2a/v1/tasks/x 404 TASK_NOT_FOUND")


def test_mcp_tools_with_their_arguments_and_results(nodes):
    def surface(node):
        found = SchemaSurface()
        for tool in ask_mcp(node.command("--agent-id", node.name, "mcp"), "tools/list", {})[
            "tools"
        ]:
            takes, gives = tool["inputSchema"], tool.get("outputSchema")
            found.add(tool["name"], takes, takes, is_input=True)
            found.add(f"{tool['name']} gives", gives, gives, is_input=False)
        return found

    assert_kept(*map(surface, nodes), example="memory_store.content: string")


def test_metrics_and_their_labels(nodes):
    def surface(node):
        offers = []
        for family in text_string_to_metric_families(node.request("GET", "/metrics").text):
            offers.append(f"{family.name} is a {family.type}")
            offers += [
                f"{each.name} by {label}" for each in family.samples for label in each.labels
            ]
        return {"offers": offers}

    assert_kept(*map(surface, nodes), example="meshnode_peer_connected by peer")


def test_settings(fleet, old, new):
    """`init` writes every setting, some as comments. It refuses a file with an unknown key."""
    host = fleet.add("a", old)
    path = host.home / "config.toml"
    text = re.sub(r"^# (\w+ = |\[\w+\]$)", r"\1", path.read_text(), flags=re.MULTILINE)
    assert "\n[a2a]\n" in text
    path.write_text(text)
    assert host.cli("init", using=new)["created"] is False
    assert path.read_text() == text

    path.write_text(f"{text}\nno_such_setting = 1\n")
    assert "no_such_setting" in host.cli("init", using=new, status=1)["error"]


def test_environment_variables(old, new):
    def surface(installation):
        texts = map(Path.read_text, (installation.source / "meshnode").rglob("*.py"))
        return {"offers": re.findall(r"\b(?:MESHNODE|AI_MEMORY)_[A-Z_]+", "\n".join(texts))}

    assert_kept(surface(old), surface(new), example="MESHNODE_API_KEY")


def test_proto_messages_and_fields(old, new):
    """By the rules for a package, a message may move to another file and nothing more."""
    buf = Path(sys.executable).with_name("buf")
    rules = json.dumps({"version": "v2", "breaking": {"use": ["PACKAGE"]}})
    against = ("--against", old.source / "proto")
    run([buf, "breaking", *against, "--config", rules], cwd=new.source / "proto")
