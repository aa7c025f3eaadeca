"""Watches what each disk deletes, erases, sends and shows of the memories."""

from collections import defaultdict
from dataclasses import dataclass, field

from meshnode.record.integrity import DAMAGED
from meshnode.wire.v1.log_pb2 import KIND_MEMORY_DELETE, Header
from tests.sim.memory_model import Copy, is_in, lineages, text_of
from tests.sim.promises import require
from tests.sim.records import entries_on, image_of

_FINAL = "deleted stays deleted"


@dataclass
class _Past:
    """Of one disk."""

    deleted: set = field(default_factory=set)
    erased: set = field(default_factory=set)
    """Headers."""
    lapsed: set = field(default_factory=set)
    """Ids of the memories that were due when retention ran in this commit."""


class MemoryWitness:
    def __init__(self, mesh):
        self._effects = mesh.world.effects
        self._pasts = defaultdict(_Past)
        self._written = []
        self._headers = {}
        self._deletes = set()
        self.erased = set()
        """Hashes of the bodies that any node has erased."""
        self.expired = set()
        """Ids of the memories that retention has erased on any node."""

    def deleted_on(self, node):
        return self._pasts[node.disk].deleted

    def on_write(self, write):
        self._written.append(write)
        if write.header.kind == KIND_MEMORY_DELETE:
            self._deletes.add(write.header.object_id)

    def on_reissue(self, node, header):
        """A delete without a sender. If a fork holds a lie of that kind, it is appended again."""
        self._effects["reissued delete"] += 1
        signed = any(
            write.node.key == node.key and write.header == header for write in self._written
        )
        applied = signed or header.object_id in self.deleted_on(node)
        require(applied, "attributed", f"{node.name} issues a delete that it never applied")

    def on_retention(self, node, before_ms):
        """Inside the transaction, just before a step of it."""
        if self._written:
            found = lineages(self._copies_on(node.disk)).items()
            self._pasts[node.disk].lapsed |= {i for i, each in found if each.has_expired(before_ms)}

    def on_send(self, process, peer, frame):
        term = process.replica.state.policy.peers.get(peer)
        read = term.scope.read if term else ()
        if self._written and "**" not in read:
            envelope = frame.SerializeToString()
            own = {write.body for write in self._written if write.node.key == peer}
            for write in self._written:
                if write.body and not is_in(read, write.header.namespace):
                    leaked = write.body in envelope and write.body not in own
                    require(not leaked, "attributed", f"{process.name} sends past a read scope")

    def on_start(self, node):
        """A copy of a disk begins with its original's past."""
        if self._written:
            past = self._pasts[node.disk]
            past.erased |= self._erased_on(node.disk)
            self._look_at_deletes(node, excused=True)

    def on_sync(self, node, was_cut, wrote):
        if not (self._written and wrote):
            self._pasts[node.disk].lapsed.clear()
            return
        past = self._pasts[node.disk]
        if self._deletes:
            self._look_at_deletes(node, was_cut)
        erased = self._erased_on(node.disk)
        for header in map(self._header, erased - past.erased):
            id_ = header.object_id
            due = id_ in past.deleted or id_ in past.lapsed
            require(due, "durable", f"{node.name} erased a memory that is still in force")
            self.erased.add(header.body_hash)
            if id_ not in past.deleted:
                self._effects["expired memory"] += 1
                self.expired.add(id_)
        past.erased, past.lapsed = erased, set()

    def check(self, node, sound):
        """It shows what its admitted entries say. Damage may hide a version, but never alter it."""
        if not self._written:
            return
        copies, deleted = self._copies_on(node.disk), self.deleted_on(node)
        shown, now_ms = node.memories(), node.now_ms
        require(not deleted & shown.keys(), _FINAL, f"{node.name} shows a deleted memory")
        if not sound:
            said = {(w.header.object_id, text_of(w.body)) for w in self._written if w.body}
            for id_, memory in shown.items():
                require((id_, memory.text) in said, "attributed", f"{node.name} shows {memory}")
            return
        for id_, lineage in lineages(copies).items():
            due = None if id_ in deleted or lineage.has_expired(now_ms) else lineage.shown()
            found = shown.pop(id_, None)
            require(found == due, "convergent", f"{node.name} shows {found}, and not {due}")
            self._effects["conflict"] += bool(due and due.conflicts)
        require(not shown, "attributed", f"{node.name} shows {shown}, and has admitted none of it")

    def check_gone(self, node):
        """No row holds a body of a deleted memory: held, damaged or orphaned, or in a slot."""
        if deleted := self.deleted_on(node):
            image = image_of(node.disk)
            for write in self._written:
                if write.body and write.header.object_id in deleted:
                    self._require_gone(node, write.body, image)

    def check_expired(self, node):
        """After a pass of retention."""
        if not self._written:
            return
        copies, image = self._copies_on(node.disk), image_of(node.disk)
        found = lineages(copies)
        for copy in copies:
            lineage = found.get(copy.header.object_id)
            if copy.body and lineage and lineage.has_expired(node.now_ms - 100):
                self._require_gone(node, copy.body, image)

    def current_on(self, node):
        """Of each memory, the versions that none replaces, whether or not their bodies are here."""
        found = lineages(self._copies_on(node.disk)) if self._written else {}
        return {id_: tuple(lineage.current) for id_, lineage in found.items()}

    def _require_gone(self, node, body, image):
        """Either half of it, as damage may have changed the other."""
        text = text_of(body)
        left = body[:16] in image or text.encode() in image
        require(not left, _FINAL, f"{node.name} still has the text {text}")

    def _look_at_deletes(self, node, excused):
        """One commit may apply a delete, and then learn of the cut or the fork that holds it."""
        disk, deleted = node.disk, self.deleted_on(node)
        sql = "SELECT header FROM entries WHERE held IS NULL AND body IS NULL AND erased IS NULL"
        sound = {raw for (raw,) in disk.rows(sql)} - self._garbled(disk)
        headers = map(self._header, sound)
        admitted = {header.object_id for header in headers if header.kind == KIND_MEMORY_DELETE}
        buried = {id_ for (id_,) in disk.rows("SELECT id FROM tombstones")}
        require(deleted | admitted <= buried, _FINAL, f"{node.name} has forgotten a delete")
        due = buried - deleted <= (self._deletes if excused else admitted)
        require(due, "durable", f"{node.name} deleted a memory without an admitted delete")
        self._effects["deleted memory"] += len(buried - deleted)
        deleted |= buried
        listed = {id_ for (id_,) in disk.rows("SELECT id FROM memories")}
        require(not deleted & listed, _FINAL, f"{node.name} lists a deleted memory")

    def _copies_on(self, disk):
        """An entry that was admitted when it was damaged counts until it is mended."""
        stored, garbled = {entry.key: entry for entry in entries_on(disk)}, self._garbled(disk)
        copies = []
        for injury in disk.injuries:
            entry = stored.get(injury.key)
            if entry is None or entry.held == DAMAGED or entry.header in garbled:
                stored.pop(injury.key, None)
                if injury.admitted:
                    copies.append(Copy(*injury.admitted, self._header(injury.header), None))
        return copies + [
            Copy(entry.log, entry.position, self._header(entry.header), entry.body)
            for entry in stored.values()
            if not entry.held
        ]

    def _erased_on(self, disk):
        """The headers of the versions whose bodies it has erased."""
        rows = dict(disk.rows("SELECT key, header FROM entries WHERE erased"))
        garbled = self._garbled(disk) - {None}
        # One with a damaged header is judged when it is erased, and not when it is mended.
        injured = {each.header for each in disk.injuries if rows.get(each.key) in garbled}
        sound = set(rows.values()) - garbled | injured
        erased = {raw for raw in sound if self._header(raw).creator}
        return erased | self._pasts[disk].erased

    def _garbled(self, disk):
        return {injury.garbled for injury in disk.injuries}

    def _header(self, raw):
        if raw not in self._headers:
            self._headers[raw] = Header.FromString(raw)
        return self._headers[raw]
