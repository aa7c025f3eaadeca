"""API keys, which authenticate callers over HTTP. A file in the home holds their hashes.

The store also lists the ids of the valid keys, so restoring an old file revives no revoked key.
"""

import asyncio
import hashlib
import json
import logging
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace

from meshnode.api import table
from meshnode.api.agents import ApiKeyList, ListedApiKey, NewApiKey, RevokedApiKey
from meshnode.api.operation import serves
from meshnode.features.agents.kinds import AgentChanges
from meshnode.features.agents.queries import Directory
from meshnode.model.concurrency import call_each, repeat
from meshnode.model.decoding import read_json_file
from meshnode.model.errors import NotFoundError, StorageError, TooLargeError, excerpt
from meshnode.model.home import write_private
from meshnode.model.names import fingerprint
from meshnode.model.text import counted
from meshnode.model.times import iso_ms
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service
from meshnode.wire.v1.api_pb2 import ChangeToken

log = logging.getLogger(__name__)

FORMAT = 1
MAX_KEYS = 10_000
SAVE_S = 1.0

_NOTE = "api_keys"
"""The name under which the store keeps its list of the valid keys."""
_SECRET = re.compile(r"mnk_([0-9a-f]{12})_[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class ApiKey:
    id: str
    digest: str
    """SHA-256 of the whole key, which is random enough to need no salt or stretching."""
    agent_id: str
    """Empty for an operator key."""
    agent_keys: list[str]
    """The API key works only while the agent's signing key has one of these fingerprints.

    Revoking the signing key therefore ends the API key for good, even if a backup is restored.
    """
    created_at_ms: int


class ApiKeys(Service):
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._lock = asyncio.Lock()
        self._by_digest: dict[str, ApiKey] = {}
        self.damage: str | None = None
        """Why the file cannot be used. While this is set, no key works and the file is kept."""
        self._missing = 0
        """How many keys the store lists that the file lacks."""
        self._newest_ms = 0
        """When the newest key that the store knows of was made. See `_drop_revoked`."""
        self._store_is_current = self._file_is_current = True
        self.watchers: list[Callable[[], None]] = []
        """Called when a key may have stopped working."""
        self._load()
        if self.damage and context.online:
            log.error("%s", self.damage)
        context.store.subscribe(AgentChanges, lambda _: call_each(self.watchers))

    def chores(self) -> Iterable[Chore]:
        return [repeat(SAVE_S, self.save_pending)]

    async def alerts(self, caller: str) -> list[str]:
        if self.damage or not self._missing:
            return [self.damage] if self.damage else []
        return [
            f"{self._context.home.api_keys} is missing or old, and lacks"
            f" {counted(self._missing, 'API key')}. Put the latest copy back and restart the node,"
            " or make new keys with `meshnode agents token`."
        ]

    async def save_pending(self) -> None:
        """Updates the store or the file if a failed write or a restore left it out of date."""
        async with self._lock:
            with suppress(StorageError):
                if not self._store_is_current:
                    await self._write_store(self._by_digest, Need.ORDINARY)
                if not self._file_is_current and not self._context.store.failure:
                    await self._write_file(self._by_digest)

    def find(self, secret: bytes) -> ApiKey | None:
        api_key = self._by_digest.get(hashlib.sha256(secret).hexdigest())
        return api_key if api_key and self.is_live(api_key) else None

    def is_live(self, api_key: ApiKey) -> bool:
        current = self._by_digest.get(api_key.digest)
        if current is None or not current.agent_id:
            return current is not None
        key = self._directory.key_of(current.agent_id)
        return key is not None and fingerprint(key) in current.agent_keys

    @serves(table.MAKE_API_KEY)
    async def make(self, caller: str, call: ChangeToken) -> NewApiKey:
        """Makes a key for the agent, or an operator key if the call names no agent."""
        agent = call.agent_id
        async with self._locked():
            agent_keys = [fingerprint(self._directory.require_key(agent))] if agent else []
            live = self._valid_keys()
            if len(live) >= MAX_KEYS:
                raise TooLargeError(
                    f"This node has {MAX_KEYS:,} API keys. Revoke some: see"
                    f" `{self._context.home.command('agents token --list')}`."
                )
            id_ = secrets.token_hex(6)
            secret = f"mnk_{id_}_{secrets.token_hex(32)}"
            digest = hashlib.sha256(secret.encode()).hexdigest()
            api_key = ApiKey(id_, digest, agent, agent_keys, self._context.now_ms())
            await self._save([*live, api_key])
        return {**_describe(api_key), "token": secret}

    @serves(table.LIST_API_KEYS)
    async def list_keys(self, caller: str, call: ChangeToken) -> ApiKeyList:
        """Lists the agent's keys, or all keys if the call names no agent."""
        async with self._locked():
            wanted = (each for each in self._valid_keys() if call.agent_id in ("", each.agent_id))
            return {"tokens": list(map(_describe, wanted))}

    @serves(table.REVOKE_API_KEY)
    async def revoke(self, caller: str, call: ChangeToken) -> RevokedApiKey:
        """Takes the key's id, or the whole key, which may be all that one has after a leak."""
        text = call.id.strip().lower()
        id_ = match[1] if (match := _SECRET.fullmatch(text)) else text
        async with self._locked():
            live = self._valid_keys()
            api_key = next((each for each in live if each.id == id_), None)
            if api_key is None:
                raise NotFoundError(
                    f"No API key in force has the id {excerpt(id_[:20])}. Take one from"
                    f" `{self._context.home.command('agents token --list')}`."
                )
            rest = {each.digest: each for each in live if each is not api_key}
            # Removing the key from either the store or the file ends it, so one write may fail.
            try:
                await self._write_store(rest, Need.CONTROL)
            except StorageError:
                await self._write_file(rest)
                self._by_digest, self._store_is_current = rest, False
            else:
                self._by_digest, self._file_is_current = rest, False
            call_each(self.watchers)
            if not self._file_is_current:
                with suppress(StorageError):
                    await self._write_file(rest)
        return {**_describe(api_key), "revoked": True}

    async def carry_over(self, agent: str, successor: bytes) -> None:
        """Keeps the agent's API keys valid when its signing key is replaced by `successor`."""
        async with self._lock:
            live, key = self._valid_keys(), self._directory.key_of(agent)
            if key and key != successor and any(api_key.agent_id == agent for api_key in live):
                both = [fingerprint(key), fingerprint(successor)]
                await self._save(
                    replace(api_key, agent_keys=both) if api_key.agent_id == agent else api_key
                    for api_key in live
                )

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Takes the lock, and rereads a damaged file: the operator may have fixed or deleted it."""
        async with self._lock:
            if self.damage:
                self._load()
            if self.damage:
                raise StorageError(self.damage)
            yield

    def _valid_keys(self) -> list[ApiKey]:
        return list(filter(self.is_live, self._by_digest.values()))

    async def _save(self, keys: Iterable[ApiKey]) -> None:
        by_digest = {api_key.digest: api_key for api_key in keys}
        await self._write_store(by_digest, Need.ORDINARY)
        self._store_is_current = False  # Until the file is written, the store lists too much.
        await self._write_file(by_digest)
        self._by_digest, self._store_is_current = by_digest, True

    async def _write_store(self, by_digest: dict[str, ApiKey], need: Need) -> None:
        known = (*self._by_digest.values(), *by_digest.values())
        newest_ms = max([self._newest_ms, *(api_key.created_at_ms for api_key in known)])
        note = json.dumps([newest_ms, [api_key.id for api_key in by_digest.values()]]).encode()
        await self._context.store.run(lambda ledger: ledger.write_note(_NOTE, note), need)
        self._newest_ms, self._missing, self._store_is_current = newest_ms, 0, True

    async def _write_file(self, by_digest: dict[str, ApiKey]) -> None:
        path = self._context.home.api_keys

        def write() -> None:
            records = list(map(asdict, by_digest.values()))
            document = {"format": FORMAT, "checksum": _checksum(records), "keys": records}
            write_private(path, json.dumps(document, indent=1).encode(), replace=True)

        try:
            await asyncio.to_thread(write)
        except OSError as fault:
            raise StorageError(
                f"{path} could not be written: {fault.strerror}. No API key was changed. Check the"
                " disk's space and permissions."
            ) from None
        self._file_is_current = True

    def _load(self) -> None:
        path, self.damage = self._context.home.api_keys, None
        try:
            document = json.loads(read_json_file(path))
            if (document["format"], document["checksum"]) != (FORMAT, _checksum(document["keys"])):
                raise ValueError
            self._by_digest = {each["digest"]: ApiKey(**each) for each in document["keys"]}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as fault:
            state = f"unreadable ({fault.strerror})" if isinstance(fault, OSError) else "damaged"
            self.damage = (
                f"{path} is {state}, so no API key works. Put it back from a backup and restart"
                " the node, or delete it and make new keys with `meshnode agents token`."
            )
            return
        self._drop_revoked()

    def _drop_revoked(self) -> None:
        """Drops the file's keys that the store does not list, unless they postdate that list."""
        note, in_file = self._context.store.read_note(_NOTE), self._by_digest
        self._newest_ms, ids = json.loads(note) if note else (0, [])
        in_store = set(ids)
        self._by_digest = {
            digest: api_key
            for digest, api_key in in_file.items()
            if api_key.id in in_store or api_key.created_at_ms > self._newest_ms
        }
        kept = {api_key.id for api_key in self._by_digest.values()}
        self._missing, self._store_is_current = len(in_store - kept), kept <= in_store
        self._file_is_current = len(self._by_digest) == len(in_file)


def _checksum(records: object) -> str:
    """Detects damage that leaves valid JSON, which could assign a key to another agent."""
    return hashlib.sha256(json.dumps(records, sort_keys=True).encode()).hexdigest()[:32]


def _describe(api_key: ApiKey) -> ListedApiKey:
    return {
        "id": api_key.id,
        "agent_id": api_key.agent_id or None,
        "operator": not api_key.agent_id,
        "created_at": iso_ms(api_key.created_at_ms),
    }
