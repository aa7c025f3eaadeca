"""Mail as text for people."""

import textwrap
from typing import TYPE_CHECKING

from meshnode.cli.invocation import say
from meshnode.model.text import counted, safe_line
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.client.results import Inbox, Message


def print_page(page: "Inbox") -> None:
    for message in page:
        say(text_of(message))
    more = " There is more." if page.has_more else ""
    cursor = f" Cursor: {page.next_cursor}" if page.count else ""
    say(f"{counted(page.count, 'message')}; {page.unread_count:,} unread.{more}{cursor}")


def text_of(message: "Message") -> str:
    # Indented, so that no payload can pass for the head of another message.
    payload = textwrap.indent(message.payload.replace("\r\n", "\n").rstrip("\n"), "    ")
    return "\n".join((*map(safe_line, _head(message)), payload, ""))


def _head(message: "Message") -> list[str]:
    marks = [
        message.priority != "normal" and message.priority,
        message.requires_reply and "reply wanted",
        message.ack_status,
        message.conflict and "conflict: another message has this id",
    ]
    fields = {
        "to": not message.wake_id and message.to,
        "title": message.title,
        "conversation": message.conversation_id != message.id and message.conversation_id,
        "context": ", ".join(message.context_refs),
        "expires": message.expires_at and to_iso(message.expires_at),
        "wake": message.wake_id and f"{message.wake_id}, while {message.recipient_state}",
    }
    first = f"{message.id}  from {message.sender} on {message.origin}  {to_iso(message.created_at)}"
    return [
        first + "".join(f"  [{mark}]" for mark in marks if mark),
        *(f"  {name}: {value}" for name, value in fields.items() if value),
    ]
