import pytest

from meshnode import Bundle, MeshnodeError
from meshnode.client.identity import Identity
from meshnode.model.home import Home
from meshnode.trust.keys import SigningKey


@pytest.fixture
def path(tmp_path):
    identity = Identity(Home(tmp_path), "bob")
    Bundle._signed_by(SigningKey.generate(), identity, "hub", 60).save(tmp_path / "bundle.json")
    return tmp_path / "bundle.json"


def test_a_bundle_saved_on_windows_reads_the_same(path):
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    bundle = Bundle.load(path)
    assert (bundle.agent_id, bundle.hub_id) == ("bob", "hub")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-20].encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"format": 1', '"format": 2').encode(),
        lambda text: b"[]",
        lambda text: b"null",
        lambda text: b"[" * 50_000,
    ],
    ids=["cut off", "utf-16", "newer", "a list", "null", "nested"],
)
def test_a_damaged_bundle_has_a_remedy(path, damage):
    path.write_bytes(damage(path.read_text()))
    with pytest.raises(MeshnodeError, match="Make one with `meshnode identity delegate`"):
        Bundle.load(path)
