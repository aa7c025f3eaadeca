"""Programs that were written for a past release, with its SDKs and with this version's."""

import json
import os
import re
import shutil
from itertools import islice
from pathlib import Path

import pytest

from meshnode import Client
from tests.e2e.sdk.network import self_signed
from tests.needs import need
from tests.release.hosts import start, wait_for
from tests.release.releases import run

_NPMRC = Path.home() / ".npmrc"
"""The user's npm settings may name the registry. This path is taken before tests replace HOME."""

# Each line after these is an error, which names what is gone, unless that type is `never`.
_COMPARISON = """\
import type * as Old from "../old/dist/index.js";
import type * as New from "../new/dist/index.js";

type Call = (...parameters: any[]) => unknown;
type None<T extends never> = T;
type Shorter<A, B> = {
  [K in keyof A & keyof B]: [A[K], B[K]] extends [infer F extends Call, infer G extends Call]
    ? Parameters<F>["length"] extends Parameters<G>["length"] ? never : K
    : never;
}[keyof A & keyof B];
type Gone<A, B> = [A] extends [object] ? Exclude<keyof A, keyof B> | Shorter<A, B> : Exclude<A, B>;

export type Values = None<Exclude<keyof typeof Old, keyof typeof New>>;
"""


@pytest.fixture(scope="module")
def new_node(shared_fleet, new):
    host = shared_fleet.add("plain", new)
    start(host)
    return host


def use_python_sdk(installation, host):
    assert installation.script("sdk_program.py", host.home, host.url, host.operator_key) == "done\n"


def test_the_old_python_sdk_works_with_a_new_node(old, new_node):
    use_python_sdk(old, new_node)


def test_a_program_for_the_old_python_sdk_works_with_the_new_one(new, new_node):
    use_python_sdk(new, new_node)


def test_the_new_python_sdk_works_with_an_old_node(fleet, old, new):
    host = fleet.add("a", old)
    start(host)
    use_python_sdk(new, host)


def test_automatic_acks_work_with_an_old_node(fleet, old):
    host = fleet.add("a", old)
    start(host)
    for way in ({"home": host.home}, {"url": host.url, "api_key": host.operator_key}):
        with Client(f"ai:{len(way)}", **way) as client:
            client.register()
            sent = [client.notify(client.agent_id, text).id for text in "abc"]
            assert [each.id for each in islice(client.messages(auto_ack=True), 3)] == sent
            assert [each.id for each in client.inbox()] == sent[-1:]


def tool(folder, *command, **variables):
    done = run(command, cwd=folder, env={**os.environ, **variables}, status=None)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def packages(old, new, scratch_home, tmp_path_factory):
    """A folder in which `old` and `new` are the two TypeScript SDKs, built with one compiler."""
    need(shutil.which("node") and shutil.which("npm"), "Node 20 and npm")
    folder = tmp_path_factory.mktemp("typescript")
    skipped = shutil.ignore_patterns("node_modules", "dist", "build", "*.tgz")
    for name, installation in (("old", old), ("new", new)):
        shutil.copytree(installation.source / "sdk/typescript", folder / name, ignore=skipped)
    registry = () if "NPM_CONFIG_USERCONFIG" in os.environ else ("--userconfig", _NPMRC)
    quiet = ("--no-audit", "--no-fund", "--no-update-notifier")
    tool(folder / "new", "npm", "ci", "--include=dev", *quiet, *registry)
    (folder / "new/node_modules").rename(folder / "node_modules")
    for name in ("old", "new"):
        tool(folder, "node_modules/.bin/tsc", "-p", name)
    return folder


def test_no_typescript_name_or_parameter_is_gone(packages):
    declared, names = packages / "old/dist", []
    for listed, file in re.findall(
        r'export (?:type )?(?:\{(.*?)\}|\*) from "(.*?)\.js"', (declared / "index.d.ts").read_text()
    ):
        text = (declared / f"{file}.d.ts").read_text()
        types = re.findall(r"^export (?:declare )?(?:interface|type|class) (\w+)[ {]", text, re.M)
        names += [name for name in types if not listed or name in re.findall(r"\w+", listed)]
    assert {"Client", "MemoryClient", "Message", "ErrorCode"} <= set(names)

    lines = [f"export type {name} = None<Gone<Old.{name}, New.{name}>>;\n" for name in names]
    (packages / "comparison").mkdir()
    (packages / "comparison/index.mts").write_text(_COMPARISON + "".join(lines))
    options = {"strict": True, "module": "NodeNext", "noEmit": True, "types": ["node"]}
    (packages / "comparison/tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    tool(packages, "node_modules/.bin/tsc", "-p", "comparison")


def test_programs_for_the_old_typescript_sdk_compile_with_the_new_one(packages):
    """The programs are the release's own tests. In a package, `meshnode` is that package."""
    shutil.copytree(packages / "old/test", packages / "new/old-test")
    tool(packages, "node_modules/.bin/tsc", "-p", "new/old-test", "--noEmit")


def test_the_old_typescript_sdk_passes_its_own_tests_with_new_nodes(packages, fleet, new, new_node):
    hubless, secure = fleet.add("hubless", new), fleet.add("secure", new)
    hubless.configure({"hub.enabled": False})
    (own, own_key), (certificate, key) = (self_signed(fleet.path, n) for n in ("node", "client"))
    secure.configure({"http.certificate": own, "http.key": own_key, "http.client_ca": certificate})
    secure.url = secure.url.replace("http:", "https:")
    secure.launch()
    start(hubless)
    wait_for("the node with TLS", lambda: "error" not in secure.cli("status", status=None))
    nodes = {
        host.name: {"url": host.url, "operatorKey": host.operator_key, "command": host.command()}
        for host in (new_node, hubless, secure)
    }
    nodes["secure"] |= {"ca": own, "cert": certificate, "key": key}

    tool(packages, "node_modules/.bin/tsc", "-p", "old/test")
    tests = sorted(packages.glob("old/build/*.test.js"))
    assert tests
    tool(packages, "node", "--test", "--test-reporter=spec", *tests, TEST_NODES=json.dumps(nodes))
