"""What MCP costs an agent and a node: python -m tests.e2e.mcp.cost"""

import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from meshnode.lab.mesh import LabNode
from tests.e2e.http.steps import api_key, rest, serving, url_of
from tests.e2e.mcp.sessions import INITIALIZE, over_stdio, request, tool_call
from tests.e2e.rig import Rig


def resident_mib(node):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(node.process.pid)])) // 1024


def timed_ms(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def spread(times_ms):
    return f"p50 {statistics.median(times_ms):.1f} ms, max {max(times_ms):.0f} ms"


def size(value):
    return len(json.dumps(value, separators=(",", ":")))


def main():
    with Rig(LabNode) as rig, ThreadPoolExecutor(1) as pool:
        [node] = serving(rig, ["solo"])
        with rest(node, api_key(node, "bob")) as http, node.agent("alice") as alice:

            def post(message):
                return http.post(f"{url_of(node)}/mcp", json=message).json()["result"]

            def send():
                alice.notify("bob", "hello")

            print("a send on the socket:", spread([timed_ms(send) for _ in range(200)]))
            print("the node before:", resident_mib(node), "MiB")
            first, meanwhile = pool.submit(timed_ms, lambda: post(INITIALIZE)), []
            while not first.done():
                meanwhile.append(timed_ms(send))
            print(
                f"the first request: {first.result():.0f} ms; sends meanwhile:", spread(meanwhile)
            )
            tools = post(request(1, "tools/list"))["tools"]
            letter = tool_call(2, "notify", to="alice", payload="hello")
            print("a send at /mcp:", spread([timed_ms(lambda: post(letter)) for _ in range(200)]))
            print("the node after:", resident_mib(node), "MiB")
            inputs = [{n: t[n] for n in ("name", "description", "inputSchema")} for t in tools]
            print(
                f"{len(tools)} tools: {size(tools)} bytes, {size(inputs)} without outputs and hints"
            )
            print("instructions:", size(post(INITIALIZE)["instructions"]), "bytes")
        began = time.perf_counter()
        with over_stdio(node.command("mcp", "--agent-id", "bob")):
            print(f"the start of `meshnode mcp`: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
