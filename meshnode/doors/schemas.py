"""Checks and converts the input of every door, with errors that name the field at fault."""

import json
from functools import cache
from typing import Annotated, Any, NoReturn, TypeVar, cast, get_origin, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from meshnode.model.decoding import why_too_large
from meshnode.model.errors import InvalidError, TooLargeError
from meshnode.model.globs import split_list

Q = TypeVar("Q")

REQUEST_VALUES = 50_000
"""The most JSON values in an operation's request. Describing each wrong one takes time."""

_SEE_OPENAPI = "See /api/v1/openapi.json."
_MAY_BE_EMPTY = ("q", "context")
"""In these parameters, an empty value is a query for the empty text."""
_SDK_NAMES = {"ttl_secs": "ttl_s", "timeout_secs": "timeout_s", "created_by": "agent_id"}
_PRIORITY_NAMES = {7: "high", 8: "high", 9: "urgent", 10: "urgent"}

Rank = Annotated[int, Field(ge=1, le=10)]
PRIORITY_BY_NAME = AfterValidator(
    lambda given: given if isinstance(given, str) else _PRIORITY_NAMES.get(given, "normal")
)
"""Turns a priority from 1 to 10, as clients of the program ai-memory give it, into a name."""


class Input(BaseModel):
    """The body or query of a handwritten route, or the arguments of a handwritten tool."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, frozen=True)

    def for_sdk(self, *without: str) -> dict[str, Any]:
        """The fields that are not null, as the keyword arguments that the SDK takes."""
        return {
            _SDK_NAMES.get(name, name): value
            for name, value in vars(self).items()
            if value is not None and name not in without
        }


def from_values(
    kind: type[Q], values: object, noun: str, remedy: str = _SEE_OPENAPI, strict: bool = False
) -> Q:
    """Builds an `Input` or an operation's request. Unless `strict`, text can stand for a number."""
    if not issubclass(kind, Input):
        return from_json(kind, json.dumps(values), noun, remedy, strict)
    try:
        return kind.model_validate(values, strict=strict)
    except ValidationError as fault:
        _refuse(fault, noun, remedy)


def from_json(
    kind: type[Q], text: str, noun: str = "field", remedy: str = "Correct it.", strict: bool = True
) -> Q:
    """Builds an operation's request dataclass from JSON. `noun` and `remedy` word its errors."""
    data = text.encode()
    if cause := why_too_large(data, most_values=REQUEST_VALUES):
        raise TooLargeError(f"The request {cause}. Send less at a time.")
    try:
        request = _validator(cast(type, kind)).validate_json(data, strict=strict)
    except ValidationError as fault:
        _refuse(fault, noun, remedy)
    if request is None:
        raise InvalidError(f"The request should be a JSON object. {remedy}")
    return cast(Q, request)


def from_body(kind: type[Q], document: object) -> Q:
    return from_values(kind, json_object(document), "field", strict=True)


def json_object(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise InvalidError("This should be a JSON object. See /api/v1/openapi.json for its fields.")
    return document


def from_query(kind: type[Q], query: dict[str, list[str]]) -> Q:
    """An empty value counts as left out. A list can be a repeated parameter, or have commas."""
    if not query:
        return cast(Q, _defaults_of(cast(type, kind)))
    fields = fields_of(cast(type, kind))
    values: dict[str, Any] = {}
    for name in query.keys() & fields.keys():
        given = query[name]
        if get_origin(fields[name]) in (list, tuple):
            values[name] = list(split_list(given))
        elif len(set(given)) > 1:
            raise InvalidError(f"The parameter {name} has several values. Give one.")
        elif given[0] or name in _MAY_BE_EMPTY:
            values[name] = given[0]
    return from_values(kind, values, "parameter")


@cache
def fields_of(kind: type) -> dict[str, Any]:
    """The types of the fields of a model or a dataclass, by name."""
    if issubclass(kind, BaseModel):
        return {name: each.annotation for name, each in kind.model_fields.items()}
    return get_type_hints(kind)


def _refuse(fault: ValidationError, noun: str, remedy: str) -> NoReturn:
    """Describes the first fault only, and never quotes the input."""
    first = fault.errors(include_url=False, include_context=False, include_input=False)[0]
    subject = f"The {noun} {first['loc'][0]}" if first["loc"] else "The request"
    problem = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
    raise InvalidError(f"{subject} {problem}. {remedy}") from None


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    """pydantic takes no settings for a bare dataclass, so it is wrapped in a union."""
    return TypeAdapter(kind | None, config=ConfigDict(allow_inf_nan=False))


@cache
def _defaults_of(kind: type) -> object:
    return from_values(kind, {}, "parameter")
