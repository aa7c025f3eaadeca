"""Push configs, and their delivery. Every name here is resolved by a fake, to loopback."""

import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import QUICK_RETRIES, a2a_node, message, next_mail, refusal, state
from tests.e2e.a2a.webhook import HANG
from tests.e2e.http.steps import api_key, revoke

_FAKE_RESOLVER = """
import json, pathlib, sys
from meshnode.features.tasks import webhook_hosts as push_hosts
async def resolve(host, port):
    return json.loads(pathlib.Path(sys.argv[2], "names.json").read_text())[host]
push_hosts.resolve = resolve
webhooks.ATTEMPTS = 3
"""


def remembered(client, **config):
    sent = message({"skill": "remember", "content": "x"})
    return client.send(sent, **({"taskPushNotificationConfig": config} if config else {}))


def test_configs_are_made_read_listed_and_deleted(caller, bob, webhook):
    client, kept, deleted = caller.to(bob), webhook(), webhook()
    task = client.start(message("Hello."), taskPushNotificationConfig={"url": kept.url})
    proof = {"scheme": "Basic", "credentials": "YTpi"}
    made = client.add_config(task, id="z 1", url=deleted.url, token="t", authentication=proof)
    assert made == client.config(task, "z 1") and made["taskId"] == task["id"]
    client.add_config(task, url=kept.url)
    page = client.configs(task, pageSize=1)
    assert client.configs(task, pageToken=page["nextPageToken"]) == {"configs": [made]}
    deleted.until("submitted")
    for _ in range(2):
        client.delete_config(task, "z 1")
    with pytest.raises(TaskNotFoundError):
        client.config(task, "z 1")
    bob.notify(None, "Bye.", reply_to=next_mail(bob).id)
    assert list(map(state, kept.until("completed"))) == ["submitted", "working", None, "completed"]
    assert len(deleted.attempts) == 1

    late = webhook()
    client.add_config(task, url=late.url)
    assert late.until("completed") == kept.taken[2:]
    for number in range(6):
        client.add_config(task, id=str(number), url=late.url)
    path = f"/tasks/{task['id']}/pushNotificationConfigs"
    response = caller.http.post(path, json={"id": "ninth", "url": late.url})
    assert "8 push configs" in refusal(response, 409, "CONFLICT")


def test_bad_configs_are_refused_without_quoting_a_secret(caller, webhook):
    url = webhook().url
    path = f"/tasks/{remembered(caller.to())['id']}/pushNotificationConfigs"
    for config, cause in [
        ({}, "lacks url"),
        ({"url": "hush"}, "https or http"),
        ({"url": "ftp://127.0.0.1/hush"}, "https or http"),
        ({"url": url.replace("//", "//me:hush@")}, "authentication"),
        ({"url": "http://127.0.0.1:99999/"}, "https or http"),
        ({"url": "http://xn--/\n"}, "https or http"),
        ({"url": url.replace("127.0.0.1", "127.0.0.2")}, "push_hosts"),
        ({"url": url.replace("127.0.0.1", "localhost")}, "push_hosts"),
        ({"url": "http://my_host.xn--a.invalid/"}, "push_hosts"),
        ({"url": url, "id": "a/b"}, "segment"),
        ({"url": url, "token": "hush\r\nX-More: 1"}, "header"),
        ({"url": url, "token": ["hush"]}, "at token"),
        ({"url": url, "authentication": {"credentials": "hush"}}, "authentication.scheme"),
        ({"url": url, "authentication": {"scheme": "a b"}}, "one word"),
        ({"url": url, "authentication": {"scheme": "Bearer", "credentials": "hush\n"}}, "header"),
    ]:
        said = refusal(caller.http.post(path, json=config), 400, "INVALID_PARAMS")
        assert cause in said and "hush" not in said
    with pytest.raises(InvalidParamsError):
        remembered(caller.to(), url="http://127.0.0.2/")
    assert caller.to().skill("query", created_by=caller.agent_id)["count"] == 1


def test_a_receiver_that_hangs_delays_no_other(caller, webhook):
    client, dead, live = caller.to(), webhook(then=HANG), webhook()
    for _ in range(6):
        remembered(client, url=dead.url)
    wait_for("its places to fill", lambda: len(dead.attempts) == 4)
    remembered(client, url=live.url)
    live.until("completed")
    assert len(dead.attempts) == 4


def test_without_push_hosts_there_are_no_pushes(rig, new_caller, webhook):
    node = a2a_node(rig, "a", a2a_push_hosts=())
    node.start()
    caller, config = new_caller(node), {"url": webhook().url}
    card = caller.http.get("/.well-known/agent-card.json").json()
    assert card["capabilities"]["pushNotifications"] is False
    path = f"/tasks/{remembered(caller.to())['id']}/pushNotificationConfigs"
    sent = {"message": message({"skill": "share", "content": "x"})}
    for response in (
        caller.http.post(path, json=config),
        caller.http.get(path),
        caller.http.get(f"{path}/x"),
        caller.http.delete(f"{path}/x"),
        caller.http.post(
            "/message:send", json={**sent, "configuration": {"taskPushNotificationConfig": config}}
        ),
    ):
        refusal(response, 400, "PUSH_NOTIFICATION_NOT_SUPPORTED")


def _certified(name, path):
    """A server's context. The certificate, which signs itself, is also left at `path`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    span = (now - timedelta(days=1), now + timedelta(days=1))
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, *span)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.processes
def test_a_push_goes_only_where_it_was_checked_to(rig, new_caller, webhook, tmp_path, monkeypatch):
    secure = webhook(tls=_certified("hooks.test", tmp_path / "hooks.pem"))
    elsewhere, moved = webhook(), webhook()
    redirecting = webhook(then=307, location=elsewhere.url)
    hosts = ("*.test", "127.0.0.1")
    node = a2a_node(
        rig, "a", QUICK_RETRIES + _FAKE_RESOLVER, a2a_push_hosts=hosts, log_level="debug"
    )
    with monkeypatch.context() as environment:
        environment.setenv("SSL_CERT_FILE", str(tmp_path / "hooks.pem"))
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            environment.setenv(name, f"http://127.0.0.1:{elsewhere.port}")
        for name in ("no_proxy", "NO_PROXY"):
            environment.delenv(name, raising=False)
        node.start()
    names = {f"{name}.test": ["127.0.0.2", "127.0.0.1"] for name in ("hooks", "other", "moved")}
    (node.home.path / "names.json").write_text(json.dumps(names))
    caller = new_caller(node)
    client, secrets = caller.to(), {"token": "hush-token"}
    secrets["authentication"] = {"scheme": "Bearer", "credentials": "hush-credentials"}

    remembered(client, url=f"https://hooks.test:{secure.port}/in?key=hush", **secrets)
    secure.until("completed")
    assert secure.attempts[0].headers["host"] == f"hooks.test:{secure.port}"
    assert secure.attempts[0].path == "/in?key=hush"
    remembered(client, url=f"https://other.test:{secure.port}/hush", **secrets)
    redirected = remembered(client, id="r", url=redirecting.url, **secrets)

    with node.agent("bob") as bob:
        config = {"url": f"http://moved.test:{moved.port}/hush", **secrets}
        task = caller.to(bob).start(message("x"), taskPushNotificationConfig=config)
    moved.until("submitted")
    (node.home.path / "names.json").write_text(json.dumps({**names, "moved.test": ["127.0.0.2"]}))
    with pytest.raises(InvalidParamsError, match="loopback, private or link-local"):
        client.add_config(task, **config)
    client.cancel(task)

    alerts = wait_for("the alerts", lambda: len(found := node.status()["alerts"]) == 3 and found)
    for cause in ("certificate verify failed", "redirects are not followed", "link-local"):
        assert sum(cause in each and "after 3 attempts" in each for each in alerts) == 1
    assert (len(secure.attempts), len(moved.attempts), elsewhere.attempts) == (2, 1, [])
    assert "hush" not in str(alerts) + node.home.log.read_text()

    redirecting.then = 200
    client.add_config(redirected, id="r", url=redirecting.url, **secrets)
    redirecting.until("completed")
    wait_for("its alert to end", lambda: len(node.status()["alerts"]) == 2)


def test_pushes_end_with_the_key_that_made_their_config(rig, new_caller, new_agent, webhook):
    node = a2a_node(rig, "a")
    node.start()
    caller, bob, leaked, kept = new_caller(node), new_agent(node), webhook(), webhook()
    client, old = caller.to(bob), api_key(node, caller.agent_id)
    task = client.start(message("Well?"))
    for hook in (leaked, kept):
        path = f"/tasks/{task['id']}/pushNotificationConfigs"
        assert caller.http.post(path, json={"url": hook.url}, headers={"X-API-Key": old}).is_success
        hook.until("submitted")
    client.add_config(task, url=kept.url)
    revoke(node, old)

    bob.notify(None, "For the owner alone.", reply_to=next_mail(bob).id)
    assert list(map(state, kept.until("completed"))) == ["submitted", "working", None, "completed"]
    wait_for("its pushes to be settled", lambda: node.status()["alerts"] or leaked.taken[1:])
    assert len(leaked.attempts) == 1
    [alert] = node.status()["alerts"]
    assert f"API key {old.split('_')[1]}" in alert and f":{leaked.port} " in alert

    client.add_config(task, url=leaked.url)
    assert leaked.until("completed")[1:] == kept.taken[2:]
    wait_for("the alert to end", lambda: not node.status()["alerts"])
