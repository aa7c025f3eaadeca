"""Checks and converts the input of every door, with errors that name the field at fault."""

from functools import cache
from typing import Any, NoReturn, TypeVar, cast, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from meshnode.client.memory_requests import Fields, Filters
from meshnode.model.decoding import why_too_large
from meshnode.model.errors import InvalidError, TooLargeError
from meshnode.model.globs import split_list

M = TypeVar("M", bound=BaseModel)
Q = TypeVar("Q")

REQUEST_VALUES = 50_000
"""JSON values in the request of a row. Each wrong one takes time to describe in an error."""

SEE_OPENAPI = "See /api/v1/openapi.json."
_MAY_BE_EMPTY = ("q", "context")
"""In these parameters, an empty value is a query for the empty text."""
_PRIORITY_NAMES: dict[int | None, str] = {7: "high", 8: "high", 9: "urgent", 10: "urgent"}


def from_json(
    kind: type[Q], text: str, noun: str = "field", remedy: str = "Correct it.", strict: bool = True
) -> Q:
    """The request of a row. Unless it is `strict`, numbers and flags may be given as text."""
    data = text.encode()
    if cause := why_too_large(data, most_values=REQUEST_VALUES):
        raise TooLargeError(f"The request {cause}. Send less at a time.")
    try:
        request = _validator(cast(type, kind)).validate_json(data, strict=strict)
    except ValidationError as fault:
        refuse(fault, noun, remedy)
    if request is None:
        raise InvalidError(f"The request should be a JSON object. {remedy}")
    return cast(Q, request)


def from_body(model: type[M], document: object) -> M:
    try:
        return model.model_validate(json_object(document), strict=True)
    except ValidationError as fault:
        refuse(fault, "field")


def from_query(model: type[M], query: dict[str, list[str]]) -> M:
    try:
        if not query:
            return cast(M, _defaults_of(model))
        return model.model_validate(query_values(model, query))
    except ValidationError as fault:
        refuse(fault, "parameter")


def json_object(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise InvalidError("This should be a JSON object. See /api/v1/openapi.json for its fields.")
    return document


def query_values(kind: type, query: dict[str, list[str]]) -> dict[str, Any]:
    """An empty value counts as left out. A list can be a repeated parameter, or have commas."""
    fields = fields_of(kind)
    values: dict[str, Any] = {}
    for name in query.keys() & fields.keys():
        given = query[name]
        if get_origin(fields[name]) in (list, tuple):
            values[name] = list(split_list(given))
        elif len(set(given)) > 1:
            raise InvalidError(f"The parameter {name} has several values. Give one.")
        elif given[0] or name in _MAY_BE_EMPTY:
            values[name] = given[0]
    return values


@cache
def fields_of(kind: type) -> dict[str, Any]:
    """The types of the fields of a model or a dataclass, by name."""
    if issubclass(kind, BaseModel):
        return {name: each.annotation for name, each in kind.model_fields.items()}
    return get_type_hints(kind)


def refuse(fault: ValidationError, noun: str, remedy: str = SEE_OPENAPI) -> NoReturn:
    """Describes the first fault only, and never quotes the input."""
    first = fault.errors(include_url=False, include_context=False, include_input=False)[0]
    subject = f"The {noun} {first['loc'][0]}" if first["loc"] else "The request"
    problem = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
    raise InvalidError(f"{subject} {problem}. {remedy}") from None


def memory_fields(given: BaseModel) -> Fields:
    """Turns a REST body, or a tool's arguments, into the SDK's keyword arguments."""
    values = {**vars(given), "ttl_s": vars(given)["ttl_secs"]}
    return cast(Fields, {name: values[name] for name in Fields.__annotations__})


def memory_filters(given: BaseModel, creator_field: str = "created_by") -> Filters:
    values = {**vars(given), "agent_id": vars(given)[creator_field]}
    return cast(Filters, {name: values[name] for name in Filters.__annotations__})


def priority_name(given: str | int | None) -> str:
    """Clients of ai-memory give a message's priority as a number from 1 to 10."""
    return given if isinstance(given, str) else _PRIORITY_NAMES.get(given, "normal")


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    """pydantic takes no settings for a bare dataclass, so it is wrapped in a union."""
    return TypeAdapter(kind | None, config=ConfigDict(allow_inf_nan=False))


@cache
def _defaults_of(model: type[BaseModel]) -> BaseModel:
    return model.model_validate({})
