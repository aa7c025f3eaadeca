import re
import shutil
import subprocess
from contextlib import suppress

import httpx
import pytest
import yaml

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import cli
from tests.ops.programs import OPS, ROOT, check, program

pytestmark = pytest.mark.processes(fresh=True)

FOLDER = OPS / "prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]


def test_every_rule_has_a_case_that_fires_and_passes():
    check("promtool", "check", "rules", FOLDER / "alerts.yml")
    check("promtool", "test", "rules", FOLDER / "alerts_test.yml")
    tests = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case]
    assert {case["alertname"] for case in cases} == {rule["alert"] for rule in RULES}


def test_every_rule_points_into_the_runbook():
    for rule in RULES:
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert anchor in ("", *anchors), rule["alert"]


def test_prometheus_scrapes_a_node_and_finds_every_metric_of_the_rules(rig, tmp_path):
    server, web = program("prometheus"), rig.free_address()
    nodes = [rig.add("a", http_listen=rig.free_address()), rig.add("b")]
    rig.start(nodes)
    rig.join_all()
    rig.converge()
    a = nodes[0]
    shutil.copy(FOLDER / "alerts.yml", tmp_path)
    cli(a, "agents", "register", "--agent-id", "prometheus")
    key = cli(a, "agents", "token", "--agent-id", "prometheus").out
    (tmp_path / "meshnode.key").write_text(key)
    config = (FOLDER / "prometheus.yml").read_text().replace("15s", "1s")
    (tmp_path / "config.yml").write_text(
        config.replace("127.0.0.1:9078", str(a.config.http_listen))
    )

    def found(query):
        with suppress(httpx.TransportError):
            url = f"http://{web}/api/v1/query"
            answer = httpx.get(url, params={"query": query}, trust_env=False)
            return answer.is_success and answer.json()["data"]["result"]

    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={web}"]
    with subprocess.Popen([server, *flags], cwd=tmp_path) as process:
        try:
            wait_for("a scrape", lambda: found("up == 1"))
            selector = r"\b(?:up|(?:meshnode|process)_\w+)\b(?:\{.*?\})?"
            for rule in RULES:
                selectors = re.findall(selector, rule["expr"])
                assert selectors and all(map(found, selectors)), rule["alert"]
            nodes[1].kill()
            wait_for("an alert", lambda: found('ALERTS{alertname="MeshnodePeerDown",peer="b"}'))
        finally:
            process.kill()
