"""The run loop: which mail gets the next pass, and what follows from how that pass ends."""

import time
from collections.abc import Sequence
from typing import IO

from meshnode.client.attending import Notice
from meshnode.model.text import counted
from meshnode.runners.workers.batches import Batches, Item
from meshnode.runners.workers.events import Events, Show
from meshnode.runners.workers.passes import Passes
from meshnode.runners.workers.posts import holding
from meshnode.runners.workers.retries import Retries
from meshnode.runners.workers.run_settings import RunSettings
from meshnode.runners.workers.shifts import RENEW_S, Shift
from meshnode.runners.workers.stations import Station
from meshnode.runners.workers.warded import Ending, UnrunnableError, check_runnable

DEBOUNCES = 5
"""The most periods of the debounce in a row, so that a steady trickle gets its pass."""

_POLL_S = 0.25


def work(station: Station, settings: RunSettings, show: Show, stdout: IO[str] | None) -> None:
    """Until a signal's handler raises. `stdout` is that of the passes."""
    check_runnable(settings.command[0], station.environment())
    events = Events(show, {"agent_id": station.agent_id})
    with holding(station, "run") as post:
        shift = Shift(station, events, post.token)
        shift.check_vacant()
        passes = Passes(station, settings, post, events, stdout)
        try:
            passes.wait_for_earlier()
            with shift.begun():
                text = f"Waiting for mail to {station.agent_id}."
                events("ready", text, session_id=shift.session_id)
                _Worker(settings, shift, passes, events).serve()
        except (SystemExit, KeyboardInterrupt):
            events("stopped", "Stopped. Unacked mail waits for the next run.")
            raise


class _Worker:
    def __init__(self, settings: RunSettings, shift: Shift, passes: Passes, events: Events) -> None:
        self._settings = settings
        self._shift = shift
        self._passes = passes
        self._events = events
        self._batches = Batches(passes.station.agent_id, shift.call, settings.batch)
        self._retries = Retries(settings.max_attempts, settings.backoff_s)
        self._has_backlog = False

    def serve(self) -> None:
        """New mail and retries take turns, so that neither can starve the other."""
        wait_s = 0.0
        while True:
            notice = self._shift.peek(wait_s)
            self._shift.note_held(notice)
            is_busy = self._take_new(notice) if notice.due else self._recover_stranded(notice)
            if self._retry() or is_busy:
                wait_s = 0.0
            elif (at := self._retries.next_at()) is None or notice.paused:
                wait_s = RENEW_S if at is None else 1.0
            else:
                wait_s = min(max(at - time.monotonic(), 0), RENEW_S)

    def _take_new(self, notice: Notice) -> bool:
        if not self._batches.take(self._retries, peek=True):
            # What is due has had its pass, or lies behind a full page of failing mail.
            self._batches.take(self._retries)
            time.sleep(_POLL_S)
            return True
        if not self._has_backlog:
            self._debounce(notice)
        claim = self._shift.claim()
        if not claim.due:
            return True
        batch = self._batches.take(self._retries)
        self._has_backlog = claim.unshown_count > len(batch) >= self._settings.batch
        if not batch:
            self._shift.give_back()
            return True
        try:
            self._handle(batch, attempt=1)
        except UnrunnableError:
            self._shift.give_back()
            raise
        return True

    def _debounce(self, notice: Notice) -> None:
        """Until a whole period brings nothing, urgent mail comes, or a batch is full."""
        period_s, now = self._settings.debounce_s, time.monotonic
        quiet_at, latest = now() + period_s, now() + DEBOUNCES * period_s
        while (left_s := min(quiet_at, latest) - now()) > 0:
            count = notice.unshown_count
            if notice.urgent or count >= self._settings.batch:
                return
            notice = self._shift.peek(min(left_s, _POLL_S), urgent_only=True)
            if notice.unshown_count > count:
                quiet_at = now() + period_s

    def _recover_stranded(self, notice: Notice) -> bool:
        """By making it due again, so that its pass is subject to the loop guard like any other."""
        self._has_backlog = False
        may_be = notice.unread_count - notice.unshown_count > 0
        if is_found := may_be and self._batches.has_stranded(self._retries):
            self._shift.forget_shown()
        return is_found

    def _retry(self) -> bool:
        """A retry spends no turn, as the attempts bound it, but it waits out a pause."""
        retry = self._retries.ready(time.monotonic())
        if not retry or self._shift.peek().paused:
            return False
        if batch := self._batches.unread(retry.id):
            self._handle(batch, attempt=retry.failures + 1)
        else:
            self._retries.forget(retry.id)
        return True

    def _handle(self, batch: Sequence[Item], attempt: int) -> None:
        messages = [each.message for each in batch]
        ids, began = list(dict.fromkeys(message.id for message in messages)), time.monotonic()
        with self._shift.active():
            ending = self._passes.run(messages, attempt, self._shift.renew)
            took_s = round(time.monotonic() - began, 3)
            left, deferred = self._batches.standing(batch)
            for id_ in set(ids).difference(left):
                self._retries.forget(id_)
            if not ending.is_success:
                self._on_failure(ending, left, len(ids) == 1, took_s)
                return
            self._batches.ack(left)
        self._retries.on_success(left)
        handled = [id_ for id_ in ids if id_ not in deferred]
        kept = f", and {len(deferred):,} deferred" if deferred else ""
        text = f"Done in {took_s:.1f} s: {counted(len(handled), 'message')} handled{kept}."
        self._events("done", text, handled=handled, deferred=deferred, took_s=took_s)

    def _on_failure(self, ending: Ending, ids: list[str], alone: bool, took_s: float) -> None:
        given_up = self._retries.on_failure(ids, alone, time.monotonic())
        again = [id_ for id_ in ids if id_ in self._retries]
        then = f" {counted(len(again), 'message')} will be retried." if again else ""
        self._events(
            "failed",
            f"The pass {ending} after {took_s:.1f} s.{then}",
            status=ending.status,
            timed_out=ending.cause == "timeout",
            retrying=again,
            took_s=took_s,
        )
        for retry in given_up:
            failure = f"its pass {ending}, on attempt {retry.failures}"
            self._batches.give_up(retry.id, failure)
            text = f"Deferred {retry.id}: {failure}. It stays unread, for the next run."
            self._events("deferred", text, id=retry.id, attempts=retry.failures)
