"""Parses a JSON body, after checking its depth and its number of values."""

import asyncio
import json
from itertools import accumulate
from typing import Any, NoReturn

from meshnode.doors.http import http_limits
from meshnode.model.decoding import outside_strings
from meshnode.model.errors import InvalidError, TooLargeError

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_DEPTH_CHANGE = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = "The body has a number that is far too long. Correct it."


def _no_constant(name: str) -> NoReturn:
    raise InvalidError(f"The body has {name}, which JSON does not allow. Use a finite number.")


_decode = json.JSONDecoder(parse_constant=_no_constant).decode


async def parse(body: bytes) -> Any:
    if (
        len(body) > http_limits.SMALL_BYTES
        or body.count(b"[") + body.count(b"{") > http_limits.JSON_DEPTH
    ):
        await _check_shape(body)
    try:
        return _decode(body.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as fault:
        raise InvalidError(
            f"The body is not UTF-8, at byte {fault.start}. Send JSON in UTF-8."
        ) from None
    except json.JSONDecodeError as fault:
        cause = f"is not valid JSON: {fault}" if body.strip() else "is empty"
        raise InvalidError(f"The body {cause}. Send one JSON document.") from None
    except ValueError:  # Python limits the digits of an integer.
        raise InvalidError(_LONG_NUMBER) from None


async def _check_shape(body: bytes) -> None:
    """Limits depth, values and digits. For invalid JSON, counts hold up to its first error."""
    depth = values = 0
    for step, bare in enumerate(outside_strings(body)):
        if step:
            await asyncio.sleep(0)
        if b"0" * (http_limits.JSON_DIGITS + 1) in bare.translate(_TO_ZEROS):
            raise InvalidError(_LONG_NUMBER)
        structure = bare.translate(None, _NOT_STRUCTURE)
        values += sum(map(structure.count, (b",", b"[", b"{")))
        depths = list(
            accumulate(map(_DEPTH_CHANGE.__getitem__, structure.replace(b",", b"")), initial=depth)
        )
        depth = depths[-1]
        if max(depths) > http_limits.JSON_DEPTH:
            raise InvalidError(
                f"The body is nested more than {http_limits.JSON_DEPTH} deep. Flatten it."
            )
        if values > http_limits.JSON_VALUES:
            raise TooLargeError(
                f"The body has more than {http_limits.JSON_VALUES:,} JSON values. Send less at a"
                " time."
            )
        if min(depths) < 0:
            return
