"""API keys, which the HTTP doors take. The home holds only their hashes.

The store notes which keys are in force, so that an older copy of their file revives none.
"""

import asyncio
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from meshnode.features.agents.queries import Directory
from meshnode.model.concurrency import call_each
from meshnode.model.decoding import read_json_file
from meshnode.model.errors import (
    InvalidError,
    NotFoundError,
    StorageError,
    TooLargeError,
    excerpt,
)
from meshnode.model.home import write_private
from meshnode.model.names import check_agent_id, fingerprint
from meshnode.model.text import counted
from meshnode.model.times import iso_ms
from meshnode.record.changes import Changes
from meshnode.record.sqlite.database import write_note
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import ChangeToken

log = logging.getLogger(__name__)

FORMAT = 1
MAX_KEYS = 10_000

_NOTE = "api_keys"
_SECRET = re.compile(r"mnk_([0-9a-f]{12})_[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class ApiKey:
    id: str
    digest: str
    """SHA-256 of the whole key, which is random enough to need no salt or stretching."""
    agent_id: str
    """Empty for an operator key."""
    agent_keys: list[str]
    """It works while the agent's key has one of these fingerprints.

    A revoked key never returns, so neither does this, even out of a backup.
    """
    created_at_ms: int


class ApiKeys:
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._lock = asyncio.Lock()
        self._by_digest: dict[str, ApiKey] = {}
        self.damage: str | None = None
        """Why the file cannot be used. No key works meanwhile, and the file is left alone."""
        self._missing = 0
        """How many of the keys that the store notes as in force are not in the file."""
        self._newest_ms = 0
        """A key that is no newer than this, and is not in the store's note, has been revoked."""
        self._is_noted = self._is_filed = True
        """Whether the store's note, and the file, are up to date."""
        self.watchers: list[Callable[[], None]] = []
        """Called when a key may have ended."""
        self._load()
        if self.damage and context.online:
            log.error("%s", self.damage)
        context.store.watchers.append(self._on_commit)

    @property
    def alert(self) -> str | None:
        if self.damage or not self._missing:
            return self.damage
        return (
            f"{self._context.home.api_keys} is missing or old, and lacks"
            f" {counted(self._missing, 'API key')}. Put the latest copy back and restart the node,"
            " or make new keys with `meshnode agents token`."
        )

    async def save_pending(self) -> None:
        """Call it now and then. It writes what a full disk, or a start, has left unwritten."""
        async with self._lock:
            with suppress(StorageError):
                if not self._is_noted:
                    await self._note(self._by_digest, Need.ORDINARY)
                if not self._is_filed and not self._context.store.failure:
                    await self._file(self._by_digest)

    def find(self, secret: bytes) -> ApiKey | None:
        token = self._by_digest.get(hashlib.sha256(secret).hexdigest())
        return token if token and self.is_live(token) else None

    def is_live(self, token: ApiKey) -> bool:
        current = self._by_digest.get(token.digest)
        if current is None or not current.agent_id:
            return current is not None
        key = self._directory.key_of(current.agent_id)
        return key is not None and fingerprint(key) in current.agent_keys

    async def change(self, call: ChangeToken) -> Document:
        async with self._lock:
            if self.damage:
                self._load()
            if self.damage:
                raise StorageError(self.damage)
            match call.action:
                case ChangeToken.ACTION_MAKE:
                    return await self._make(call.agent_id)
                case ChangeToken.ACTION_LIST:
                    listed = (t for t in self._live() if call.agent_id in ("", t.agent_id))
                    return {"tokens": list(map(_described, listed))}
                case ChangeToken.ACTION_REVOKE:
                    return await self._revoke(call.id)
        raise InvalidError("This node does not know that change. Upgrade it.")

    async def carry_over(self, agent: str, successor: bytes) -> None:
        """Let the agent's API keys outlast the replacement of its key, which is about to come."""
        async with self._lock:
            live, key = self._live(), self._directory.key_of(agent)
            if key and key != successor and any(token.agent_id == agent for token in live):
                both = [fingerprint(key), fingerprint(successor)]
                await self._save(
                    replace(token, agent_keys=both) if token.agent_id == agent else token
                    for token in live
                )

    async def _make(self, agent: str) -> Document:
        home, live = self._context.home, self._live()
        key = self._directory.key_of(check_agent_id(agent)) if agent else None
        if agent and key is None:
            raise self._directory.not_registered(agent)
        if len(live) >= MAX_KEYS:
            raise TooLargeError(
                f"This node has {MAX_KEYS:,} API keys. Revoke some: see"
                f" `{home.command('agents token --list')}`."
            )
        id_ = secrets.token_hex(6)
        secret = f"mnk_{id_}_{secrets.token_hex(32)}"
        digest = hashlib.sha256(secret.encode()).hexdigest()
        token = ApiKey(
            id_, digest, agent, [fingerprint(key)] if key else [], self._context.now_ms()
        )
        await self._save([*live, token])
        return {**_described(token), "token": secret}

    async def _revoke(self, text: str) -> Document:
        """By its id, or by the key itself, which is what one has in hand after a leak."""
        text, live = text.strip().lower(), self._live()
        id_ = match[1] if (match := _SECRET.fullmatch(text)) else text
        token = next((each for each in live if each.id == id_), None)
        if token is None:
            raise NotFoundError(
                f"No API key in force has the id {excerpt(id_[:20])}. Take one from"
                f" `{self._context.home.command('agents token --list')}`."
            )
        rest = {each.digest: each for each in live if each is not token}
        # The note or the file is enough to end the key, so one of them may fail.
        try:
            await self._note(rest, Need.CONTROL)
        except StorageError:
            await self._file(rest)
            self._by_digest, self._is_noted = rest, False
        else:
            self._by_digest, self._is_filed = rest, False
        call_each(self.watchers)
        if not self._is_filed:
            with suppress(StorageError):
                await self._file(rest)
        return {**_described(token), "revoked": True}

    def _live(self) -> list[ApiKey]:
        return list(filter(self.is_live, self._by_digest.values()))

    async def _save(self, tokens: Iterable[ApiKey]) -> None:
        by_digest = {token.digest: token for token in tokens}
        await self._note(by_digest, Need.ORDINARY)
        self._is_noted = False  # if the file fails, the note names a key that nobody was given
        await self._file(by_digest)
        self._by_digest, self._is_noted = by_digest, True

    async def _note(self, by_digest: dict[str, ApiKey], need: Need) -> None:
        known = (*self._by_digest.values(), *by_digest.values())
        newest_ms = max([self._newest_ms, *(token.created_at_ms for token in known)])
        note = json.dumps([newest_ms, [token.id for token in by_digest.values()]]).encode()
        await self._context.store.run(lambda ledger: write_note(ledger.db, _NOTE, note), need)
        self._newest_ms, self._missing, self._is_noted = newest_ms, 0, True

    async def _file(self, by_digest: dict[str, ApiKey]) -> None:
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
        self._is_filed = True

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
        """A key that is newer than the note stays: then the store is the older of the two."""
        note, filed = self._context.store.read_note(_NOTE), self._by_digest
        self._newest_ms, ids = json.loads(note) if note else (0, [])
        noted = set(ids)
        self._by_digest = {
            digest: token
            for digest, token in filed.items()
            if token.id in noted or token.created_at_ms > self._newest_ms
        }
        kept = {token.id for token in self._by_digest.values()}
        self._missing, self._is_noted = len(noted - kept), kept <= noted
        self._is_filed = len(self._by_digest) == len(filed)

    def _on_commit(self, changes: Changes) -> None:
        if changes.agents:
            call_each(self.watchers)


def _checksum(records: object) -> str:
    """Damage that left valid JSON could otherwise hand a key to another agent."""
    return hashlib.sha256(json.dumps(records, sort_keys=True).encode()).hexdigest()[:32]


def _described(token: ApiKey) -> Document:
    return {
        "id": token.id,
        "agent_id": token.agent_id or None,
        "operator": not token.agent_id,
        "created_at": iso_ms(token.created_at_ms),
    }
