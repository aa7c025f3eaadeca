"""schemathesis against the OpenAPI document. For a deep run: MESHNODE_FUZZ_EXAMPLES=200."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.http.steps import api_key, read, send, serving, store, url_of

EXAMPLES = os.environ.get("MESHNODE_FUZZ_EXAMPLES")
SEED = os.environ.get("MESHNODE_FUZZ_SEED", "1")

CONFIG = """
[parameters]
"query.wait" = 0

# Unknown fields are ignored on purpose, and a bulk refuses its items one by one.
[checks]
positive_data_acceptance.enabled = false
negative_data_rejection.enabled = false
"""


@pytest.mark.timeout(0 if EXAMPLES else 180)
def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(rig, new_client, tmp_path):
    [node] = serving(rig, "a")
    client = new_client(node)
    store(client, "a", tags=["a"], ttl_secs=3600)
    send(client, client)
    assert len(read(client, "/openapi.json")["paths"]) > 15
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    phases = "examples,coverage,fuzzing,stateful" if EXAMPLES else "fuzzing"
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run"),
        *(f"{url_of(node)}/api/v1/openapi.json", "--header", f"X-API-Key: {api_key(node)}"),
        *("--header", f"X-Agent-Id: {client.agent_id}"),
        *("--seed", SEED, "--max-examples", EXAMPLES or "5", "--phases", phases),
        *("--exclude-path", "/api/v1/inbox/stream", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--no-color"),
    ]
    environment = {**os.environ, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
