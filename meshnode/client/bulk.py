"""Many memories in as few requests as they fit, with one result for each."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from meshnode.client import memory_requests
from meshnode.client.memory_results import MemoryReceipt, receipts
from meshnode.model.errors import InvalidError, MeshnodeError, OutcomeUnknownError
from meshnode.wire.v1.api_pb2 import Request, Response
from meshnode.wire.v1.memory_pb2 import NewMemory


class Bulk:
    def __init__(
        self, memories: Iterable[Mapping[str, Any]], quorum: int | None, timeout_s: float
    ) -> None:
        self._template = memory_requests.store([], quorum, timeout_s)
        self._items = list(map(_checked, memories))
        self._answers: list[MemoryReceipt | MeshnodeError] = []

    def requests(self) -> Iterator[Request]:
        for memories in memory_requests.in_calls(
            i for i in self._items if isinstance(i, NewMemory)
        ):
            request = Request()
            request.CopyFrom(self._template)
            request.store_memories.memories.extend(memories)
            yield request

    def answered(self, request: Request, response: Response) -> None:
        self._answers += receipts(request, response)

    def failed(self, request: Request, error: MeshnodeError) -> None:
        """The receipts of earlier requests must not be lost, so only the first one raises."""
        if not self._answers and not isinstance(error, OutcomeUnknownError):
            raise error
        for memory in request.store_memories.memories:
            own = type(error)(str(error))
            if isinstance(own, OutcomeUnknownError):
                own.dedupe_key = memory.dedupe_key
            self._answers.append(own)

    def results(self) -> list[MemoryReceipt | MeshnodeError]:
        answers = iter(self._answers)
        return [next(answers) if isinstance(item, NewMemory) else item for item in self._items]


def _checked(item: Mapping[str, Any]) -> NewMemory | MeshnodeError:
    fields = dict(item)
    content, namespace, key = (fields.pop(n, None) for n in ("content", "namespace", "dedupe_key"))
    try:
        return memory_requests.new_memory(content, namespace, key, fields)
    except TypeError as mistake:
        return InvalidError(f"These are not the arguments of `store`: {mistake}.")
    except MeshnodeError as refusal:
        return refusal
