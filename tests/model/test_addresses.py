import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshnode.model.addresses import Address, dialable
from meshnode.model.errors import InvalidError


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("node-a.example", "node-a.example:9077"),
        (" Node-A.example:80\n", "node-a.example:80"),
        ("192.0.2.1:65535", "192.0.2.1:65535"),
        ("[2001:DB8::1]", "[2001:db8::1]:9077"),
    ],
)
def test_an_address_is_read_as_people_type_it(text, printed):
    assert str(Address.parse(text)) == printed


@pytest.mark.parametrize(
    "text", ["", ":80", "a:", "a:0", "a:65536", "192.0.2.300", "2001:db8::1", "[x]", "http://a"]
)
def test_a_bad_address_is_refused(text):
    with pytest.raises(InvalidError, match="HOST:PORT"):
        Address.parse(text)


@settings(derandomize=True, database=None)
@given(st.ip_addresses(), st.integers(1, 65535))
def test_a_printed_address_can_be_pasted(ip, port):
    address = Address(str(ip), port)
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize("text", ["0.0.0.0:1", "[::]:1"])
def test_a_wildcard_is_not_dialable(text):
    with pytest.raises(InvalidError, match="not dialled"):
        dialable([text])


def test_repeats_are_dropped():
    assert dialable(["a.example", "A.example:9077"]) == (Address("a.example", 9077),)
