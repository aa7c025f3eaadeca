"""Descriptions and limits for the fields of requests and answers."""

from collections.abc import Callable
from typing import Annotated, Any


class About:
    """Annotates a field, as in `Annotated[int, About("How many.", ge=1, le=10)]`.

    The doors check the limits, and publish them and the description in their schemas. The two
    `__get_pydantic_*` methods do that for pydantic, without this module having to import it.
    """

    def __init__(
        self,
        description: str | None = None,
        *,
        ge: float | None = None,
        le: float | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        format: str | None = None,
    ) -> None:
        self._limits = _given(ge=ge, le=le, min_length=min_length, max_length=max_length)
        self._words = _given(description=description, format=format)

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[..., Any]) -> Any:
        schema = handler(source)
        if schema["type"] == "nullable":
            return {**schema, "schema": {**schema["schema"], **self._limits}}
        return {**schema, **self._limits}

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[..., Any]) -> Any:
        return {**handler(schema), **self._words}


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


Time = Annotated[str, About(format="date-time")]
