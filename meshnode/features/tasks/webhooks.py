"""Posts the stored pushes to their webhooks: in order for each push config, and with retries."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from weakref import WeakValueDictionary

import httpx2

from meshnode import __version__
from meshnode.features.agents.service import AgentService
from meshnode.features.tasks.keyed_loops import KeyedLoops, Signal
from meshnode.features.tasks.queries import Push, TaskQueries
from meshnode.features.tasks.tables import TaskTables
from meshnode.features.tasks.values import Event, PushConfig
from meshnode.features.tasks.webhook_hosts import PushHosts
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    StorageError,
    UnavailableError,
)
from meshnode.model.text import safe_line
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.api_pb2 import ChangeToken

log = logging.getLogger(__name__)

ATTEMPTS = 36
"""After this many failures in a row, which take about a day, each push gets only one attempt."""
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 1.0, 3600.0
URL_POSTS, ORIGIN_POSTS, OWNER_POSTS = 4, 32, 256
"""An owner's concurrent posts per URL, per host and in all, so a hung webhook blocks no other."""
ALERT_S = 7 * 86_400
"""How long `status` reports a push that was given up."""
MAX_ALERTS = 10
POST_TIMEOUT_S = 15.0
CONNECT_TIMEOUT_S = 5.0
URL_CHARS = 2048
SECRET_CHARS = 8192

_SCHEME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{0,64}")
_SECRET = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_HOST_AND_REST = re.compile(r"(//[^/?#]*).*")
_PORTS = {"http": 80, "https": 443}


class Webhooks:
    def __init__(
        self,
        context: NodeContext,
        agents: AgentService,
        loops: KeyedLoops,
        push_hosts: Sequence[str],
        render: Callable[[Event], bytes],
    ) -> None:
        self._context = context
        self._queries = context.store.queries(TaskQueries)
        self._agents = agents
        self.hosts = PushHosts(push_hosts)
        self._render = render
        self._tls = ssl.create_default_context()
        self._valid_keys: set[str] = set()
        """A cache of the ids of valid API keys, which each revocation clears."""
        self._loops = loops
        self._semaphores: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        agents.api_keys.watchers.append(self._valid_keys.clear)

    async def check(self, config: PushConfig) -> None:
        """Raises if pushes could not be sent with this config. No error quotes a secret."""
        for name, secret in (("token", config.token), ("credentials", config.credentials)):
            if len(secret) > SECRET_CHARS or not _SECRET.fullmatch(secret):
                raise InvalidError(
                    f"The push config's {name} cannot be sent in a header. Use up to"
                    f" {SECRET_CHARS:,} printable ASCII characters, with no space at either end."
                )
        if not _SCHEME.fullmatch(config.scheme):
            raise InvalidError("The push config's scheme should be one word, such as Bearer.")
        await self._addresses(_parse(config.url))

    def start_delivery(self, config_keys: Sequence[int]) -> None:
        """Call it with the push configs that may have new pushes waiting."""
        for key in config_keys:
            self._loops.start_or_signal(self._deliver, key)

    async def alerts(self) -> list[str]:
        since_ms = self._context.now_ms() - ALERT_S * 1000
        causes: dict[tuple[str, str], str] = {}
        origin_of = cache(_origin_of)  # parsing is slow, and most rows have the same few origins
        with suppress(StorageError):  # `status` must answer even if these tables are damaged
            for owner, url, cause in await self._queries.given_up(since_ms):
                up_to_host = _HOST_AND_REST.sub(r"\1", url)
                causes.setdefault((owner, origin_of(up_to_host)), cause)
        return [
            f"A2A pushes of {owner} to {origin} were given up {cause} Its tasks can still be"
            " read. To end this alert, it can create those push configs again, or delete them."
            for (owner, origin), cause in list(causes.items())[:MAX_ALERTS]
        ]

    async def _deliver(self, key: int, _: Signal) -> None:
        while destination := await self._queries.destination(key):
            async with self._limit_posts(*destination):
                # The push is read after the wait, during which its config may have been deleted.
                pause_s = await self._attempt(key)
            await asyncio.sleep(pause_s)

    @asynccontextmanager
    async def _limit_posts(self, owner: str, url: str) -> AsyncIterator[None]:
        limits = ((url, URL_POSTS), (_origin_of(url), ORIGIN_POSTS), ("", OWNER_POSTS))
        async with AsyncExitStack() as stack:
            for target, most in limits:
                new = asyncio.Semaphore(most)
                semaphore = self._semaphores.setdefault((owner, target, most), new)
                await stack.enter_async_context(semaphore)
            yield

    async def _attempt(self, key: int) -> float:
        """Tries the config's next push. Returns the seconds to wait before the next attempt."""
        store = self._context.store
        if store.failure:  # the outcome could not be noted, so the push would repeat without end
            return FIRST_BACKOFF_S
        if (push := await self._queries.next_push(key)) is None:
            return 0.0
        try:
            if not await self._is_key_valid(api_key := push.config.api_key):
                return await self._give_up(key, push, f"with the revoked API key {api_key}.")
            if not self._agents.directory.key_of(push.owner):
                raise DeniedError(f"The key of {push.owner} has been revoked.")
            await self._post(push.config, self._render(push.event))
        except MeshnodeError as fault:
            return await self._note_failure(key, push, safe_line(str(fault)))
        await store.run(lambda ledger: ledger.tables(TaskTables).note_delivered(key, push.place))
        return 0.0

    async def _post(self, config: PushConfig, body: bytes) -> None:
        """Raises unless the webhook has answered 2xx."""
        url = _parse(config.url)
        try:
            async with asyncio.timeout(POST_TIMEOUT_S):
                status = await self._send(url, _headers(url, config), body)
        except (TimeoutError, httpx2.TimeoutException):
            raise UnavailableError("It did not answer in time.") from None
        except httpx2.ConnectError as fault:
            raise UnavailableError(f"It cannot be reached: {str(fault)[:200]}.") from None
        except (httpx2.TransportError, OSError):  # not quoted, since it could echo what was sent
            raise UnavailableError("It gave no well-formed HTTP answer.") from None
        if not 200 <= status < 300:
            redirect = ", and redirects are not followed" if 300 <= status < 400 else ""
            raise UnavailableError(f"It answered with status {status}{redirect}.")

    async def _addresses(self, url: httpx2.URL) -> list[str]:
        port = url.port or _PORTS[url.scheme]
        return await self.hosts.addresses(url.raw_host.decode(), port, url.scheme == "https")

    async def _send(self, url: httpx2.URL, headers: dict[str, str], body: bytes) -> int:
        """Dials only checked addresses, with no redirect, proxy or cookie, and reads no body."""
        name = url.raw_host.decode().removesuffix(".")
        extensions = {"sni_hostname": name, "timeout": {"connect": CONNECT_TIMEOUT_S}}
        addresses = await self._addresses(url)
        async with httpx2.AsyncHTTPTransport(verify=self._tls, trust_env=False) as transport:
            while True:
                pinned = url.copy_with(host=addresses.pop(0))
                request = httpx2.Request(
                    "POST", pinned, headers=headers, content=body, extensions=extensions
                )
                try:
                    return (await transport.handle_async_request(request)).status_code
                except (httpx2.ConnectError, httpx2.ConnectTimeout):
                    if not addresses:
                        raise

    async def _is_key_valid(self, api_key: str) -> bool:
        """Raises while the file of keys is damaged, since it may hide a revocation."""
        if api_key not in self._valid_keys:
            listed = await self._agents.api_keys.list_keys("", ChangeToken())
            self._valid_keys.update(each["id"] for each in listed["tokens"])
        return api_key in self._valid_keys

    async def _note_failure(self, key: int, push: Push, cause: str) -> float:
        if push.failures + 1 >= ATTEMPTS:
            return await self._give_up(key, push, f"after {ATTEMPTS} attempts. {cause}")
        level = logging.DEBUG if push.failures else logging.INFO
        log.log(level, "%s failed, and will be tried again. %s", _describe(push), cause)
        await self._context.store.run(lambda ledger: ledger.tables(TaskTables).note_failed(key))
        return float(min(FIRST_BACKOFF_S * 2**push.failures, LONGEST_BACKOFF_S))

    async def _give_up(self, key: int, push: Push, why: str) -> float:
        store, now_ms = self._context.store, self._context.now_ms()
        log.warning("%s was given up %s", _describe(push), why)
        await store.run(
            lambda ledger: ledger.tables(TaskTables).note_given_up(key, push.place, why, now_ms)
        )
        return 0.0


def _parse(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        is_valid = url.scheme in _PORTS and url.raw_host and not url.userinfo
        if is_valid and len(text) <= URL_CHARS and (url.port is None or 0 < url.port < 2**16):
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InvalidError(
        f"The push config's url should be an https or http URL of up to {URL_CHARS:,} characters."
        " A user and a password go in `authentication`, not in it."
    )


def _headers(url: httpx2.URL, config: PushConfig) -> dict[str, str]:
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/a2a+json",
        "A2A-Version": "1.0",
        "User-Agent": f"meshnode/{__version__}",
        "Connection": "close",
    }
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    if config.scheme:
        headers["Authorization"] = f"{config.scheme} {config.credentials}".strip()
    return headers


def _origin_of(url: str) -> str:
    """The part of a webhook's URL that may be logged. Its path and query can be secrets."""
    parsed = httpx2.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


def _describe(push: Push) -> str:
    return f"a push of task {push.event.task} to {_origin_of(push.config.url)}"
