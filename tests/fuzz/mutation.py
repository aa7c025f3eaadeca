"""Changes a valid input a little. Random bytes would rarely get past a decoder's first check."""

from contextlib import suppress

NUMBERS = (
    0,
    1,
    2,
    3,
    4,
    7,
    255,
    1001,
    2**31,
    2**32 - 1,
    2**40 - 1,
    2**40,
    2**63 - 1,
    2**63,
    2**64 - 1,
)
WORDS = (
    *(
        b"",
        b" ",
        b"\0",
        b"\n",
        b"\xff",
        b"*",
        b"**",
        b"..",
        b"/",
        b":",
        b"[",
        b"]",
        b"-1",
        b"1e999",
    ),
    *(b"alice", b"bob", b"_inbox/", b"_inbox/bob", b"_agents", b"_mesh", b"[::1]:0", b"active"),
    *(b"null", b"[]", b"{}", b'""', b"true", b"nan", b'"\\ud800"', b"\\u0000", "é²İ".encode()),
    *(bytes(20), bytes(32), bytes(48), b"a" * 300, b"9" * 5000, b"[" * 2000),
)
_VARINT, _LENGTH = 0, 2


def mutated(data, random):
    fields = _fields(data)
    if fields is None or random.random() < 0.1:
        return _spliced(data, random)
    if not fields or random.random() < 0.2:
        fields.append((random.randint(1, 13), random.choice(random.choice((NUMBERS, WORDS)))))
        return _encoded(fields)
    index, chance = random.randrange(len(fields)), random.random()
    number, value = fields[index]
    if chance < 0.1:
        del fields[index]
    elif chance < 0.2:
        fields.insert(random.randrange(len(fields)), fields[index])
    elif isinstance(value, int):
        fields[index] = number, random.choice(NUMBERS)
    else:
        fields[index] = number, random.choice(WORDS) if chance < 0.35 else mutated(value, random)
    return _encoded(fields)


def overflows(data):
    """The input with each of its numbers in turn at 2**64 - 1, which SQLite cannot hold."""
    fields = _fields(data) or []
    for index, (number, value) in enumerate(fields):
        for other in [NUMBERS[-1]] if isinstance(value, int) else overflows(value):
            yield _encoded([*fields[:index], (number, other), *fields[index + 1 :]])


def _spliced(data, random):
    start = random.randint(0, len(data))
    end = random.choice((start, start + 1, start + random.randint(0, 12), len(data)))
    return data[:start] + random.choice((random.randbytes(1), random.choice(WORDS))) + data[end:]


def _fields(data):
    """The numbers and values of a protobuf message, or None if this is none."""
    fields, at = [], 0
    with suppress(IndexError):
        while at < len(data):
            tag, at = _read_varint(data, at)
            value, at = _read_varint(data, at)
            if tag & 7 == _LENGTH:
                value, at = data[at : at + value], at + value
            elif tag & 7 != _VARINT:
                return None
            fields.append((tag >> 3, value))
        return fields if at == len(data) else None
    return None


def _encoded(fields):
    return b"".join(
        _varint(number << 3 | _VARINT) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | _LENGTH) + _varint(len(value)) + value
        for number, value in fields
    )


def _read_varint(data, at):
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return value, at


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
