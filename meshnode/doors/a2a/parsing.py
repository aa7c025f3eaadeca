"""Parses a request into the A2A SDK's types, and checks it before anything runs."""

import json
import re
from typing import Any, TypeVar

from a2a.types import Message, Part, Role, SendMessageRequest
from a2a.utils.constants import PROTOCOL_VERSION_0_3, VERSION_HEADER
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    VersionNotSupportedError,
)
from a2a.utils.proto_utils import parse_lenient, parse_params, validate_proto_required_fields
from google.protobuf import json_format
from google.protobuf.message import Message as Proto
from starlette.datastructures import QueryParams

from meshnode.doors.http import json_body
from meshnode.doors.http.request import HttpRequest
from meshnode.model import limits
from meshnode.model.errors import InvalidError, TooLargeError, excerpt
from meshnode.model.mail import check_length

P = TypeVar("P", bound=Proto)

BODY_BYTES = 8 * limits.MIB
"""This leaves room for 1 MiB of text, however it is escaped."""
MAX_DEPTH = 32
"""Protobuf's decoders stop at 100 levels of nesting, and each JSON object uses three of them."""
MAX_VALUES = 10_000
MAX_PARTS = 64
ID_CHARS = 250

_IDENTITY_FIELDS = frozenset(("sourceagent", "tenantid", "agentid", "principal"))
"""Field names that would claim who acts. They are refused anywhere in a request."""
_VERSION = re.compile(r"1\.0(\.[0-9]+)?")
_TEXT_OR_JSON = re.compile(r"(text/[^;\s]+|application/([^;\s]+\+)?json)?\s*(;.*)?", re.IGNORECASE)
_MALFORMED = (json_format.Error, ValueError, TypeError, OverflowError)


def check_version_and_query(http: HttpRequest) -> None:
    query = http.query()
    seen: dict[str, set[str]] = {}
    for name, values in query.items():
        _check_name(name)
        # A field has two spellings, such as pageSize and page_size.
        given = seen.setdefault(name.replace("_", "").lower(), set())
        given.update(values)
        if len(given) > 1:
            raise InvalidError(f"The parameter {excerpt(name)} has several values. Give one.")
    in_query = (values[-1] for name, values in query.items() if name.lower() == "a2a-version")
    version = http.header(b"a2a-version") or next(in_query, "")
    if not _VERSION.fullmatch(version):
        said = excerpt(version) if version else f"missing, which means {PROTOCOL_VERSION_0_3}"
        raise VersionNotSupportedError(
            f"{VERSION_HEADER} is {said}, and this node speaks only 1.0. Send the header"
            f" `{VERSION_HEADER}: 1.0`."
        )


async def from_body(http: HttpRequest, kind: type[P]) -> P:
    """Parses the body as a `kind`. An empty body gives one with no field set."""
    body = await http.body(BODY_BYTES)
    document = await json_body.parse(body) if body.strip() else {}
    http.check_caller()
    _check_document(document)
    try:
        parsed = parse_lenient(document, kind())
        json_format.MessageToDict(parsed)  # a number too large for a double fails only here
    except _MALFORMED as fault:
        raise _malformed("body", kind, fault) from None
    if getattr(parsed, "tenant", ""):
        raise InvalidError("This node's cards declare no tenant. Leave `tenant` out.")
    return parsed


def from_query(http: HttpRequest, kind: type[P]) -> P:
    parsed = kind()
    pairs = [(name, values[-1]) for name, values in http.query().items() if values[-1]]
    try:
        parse_params(QueryParams(pairs), parsed)
    except _MALFORMED as fault:
        raise _malformed("query", kind, fault) from None
    return parsed


def check_required(parsed: Proto) -> None:
    """Raises an error whose text names the missing fields. The SDK's error text omits them."""
    try:
        validate_proto_required_fields(parsed)
    except InvalidParamsError as refusal:
        fields = ", ".join(_camel(each["field"]) for each in (refusal.data or {})["errors"])
        raise InvalidError(f"The request lacks {fields}. Give each a value.") from None


def check_send(request: SendMessageRequest) -> Message:
    message = request.message
    if len(message.parts) > MAX_PARTS:
        raise TooLargeError(f"A message can have {MAX_PARTS} parts. Join some of them.")
    check_required(request)
    if message.role != Role.ROLE_USER:
        raise InvalidError("A client's message has the role ROLE_USER. Set that.")
    check_length("messageId", message.message_id, ID_CHARS)
    check_length("contextId", message.context_id, ID_CHARS)
    for part in message.parts:
        _check_part(part)
    return message


def to_json(parsed: Proto) -> Any:
    """Converts to JSON values. Protobuf holds each number as a double, and keeps keys unordered.

    This turns whole numbers back into integers, and sorts keys so that a retry gives equal JSON.
    """
    text = json.dumps(json_format.MessageToDict(parsed), sort_keys=True)
    return json.loads(text, parse_float=_number)


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _check_part(part: Part) -> None:
    match part.WhichOneof("content"):
        case None:
            raise InvalidError("A part is empty. Give it one of text, data and url.")
        case "raw":
            raise ContentTypeNotSupportedError(
                "Mail and memories are text, so no part can have raw bytes. Send the text in a"
                " text part, or send an agent the file's url."
            )
        case "text" | "data" if not _TEXT_OR_JSON.fullmatch(part.media_type):
            raise ContentTypeNotSupportedError(
                f"The media type {excerpt(part.media_type)} is not supported. Use text/plain or"
                " application/json."
            )


def _check_document(document: object) -> None:
    level, count = [document], 0
    for _ in range(MAX_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        if (count := count + sum(map(len, nested))) > MAX_VALUES:
            raise TooLargeError(
                f"The request has more than {MAX_VALUES:,} JSON values. Send large data as text."
            )
        level = []
        for each in nested:
            if isinstance(each, dict):
                for name in each:
                    _check_name(name)
            level += each.values() if isinstance(each, dict) else each
    raise InvalidError(f"The request is nested more than {MAX_DEPTH} deep. Flatten it.")


def _check_name(name: str) -> None:
    if name.replace("_", "").lower() in _IDENTITY_FIELDS:
        raise InvalidError(
            f"The request names {excerpt(name)}, but who acts comes from the API key alone."
            " Nothing was done. Leave it out; to filter by a memory's creator, use created_by."
        )


def _malformed(where: str, kind: type[Proto], fault: Exception) -> InvalidError:
    """The error quotes only field names, since the parser's own message can quote a secret."""
    fields = ".".join(re.findall(r"Failed to parse ([A-Za-z_]{1,40}) field", str(fault))[:6])
    return InvalidError(
        f"The {where} is not a well-formed {kind.DESCRIPTOR.name}"
        f"{f', at {fields}' if fields else ''}. Check its types and ranges against A2A 1.0, and"
        " that its text is valid Unicode."
    )


def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)
