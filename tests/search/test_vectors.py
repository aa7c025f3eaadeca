"""With made-up vectors, whose cosines are known."""

import pytest

from meshnode.search.protocol import Query
from meshnode.search.ranking import NEAREST_CHUNKS, fuse
from meshnode.search.source import Filter
from tests.search.conftest import ANY, id_of, shown

np = pytest.importorskip("numpy", reason="it needs the semantic extra")

from meshnode.search.vectors import VectorStore  # noqa: E402

WIDTH = 64
DIGEST = bytes(16)
QUERY = np.eye(WIDTH, dtype=np.float32)[0]


def at(cosine, seed=0):
    rest = np.random.default_rng(seed).normal(size=WIDTH - 1)
    rest *= (1 - cosine**2) ** 0.5 / np.linalg.norm(rest)
    return np.array([cosine, *rest], np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors.db"


@pytest.fixture
def vectors(path):
    vectors = VectorStore(path)
    vectors.use_model("model", WIDTH)
    return vectors


def test_vectors_outlast_a_restart_but_not_a_change_of_model(vectors, path):
    vectors.put(id_of("a"), DIGEST, [at(0.2), at(0.7)])
    vectors.save()
    again = VectorStore(path)
    again.use_model("model", WIDTH)
    assert again.compare(QUERY).of(id_of("a")) == pytest.approx(0.7, abs=0.001)
    again.use_model("another", WIDTH)
    assert again.digests == VectorStore(path).digests == {}


def test_a_dropped_vector_leaves_no_copy(vectors, path):
    stored = {n: at(0.5, n).astype("<f2").tobytes() for n in range(200)}
    for number in stored:
        vectors.put(id_of(number), DIGEST, [at(0.5, number)])
        if number % 7 == 0:
            vectors.save()
    vectors.drop(id_of(number) for number in stored if number % 3)
    vectors.save()
    on_disk = b"".join(each.read_bytes() for each in path.parent.iterdir())
    assert [number for number in stored if stored[number] in on_disk] == list(range(0, 200, 3))


def test_a_damaged_vector_is_forgotten_so_that_it_is_made_again(vectors, path):
    vectors.put(id_of("a"), DIGEST, [at(0.5, 1), at(0.5, 2)])
    vectors.put(id_of("b"), DIGEST, [at(0.5, 3)])
    vectors.save()
    stored = at(0.5, 2).astype("<f2").tobytes()
    path.write_bytes(path.read_bytes().replace(stored, stored[::-1]))
    assert list(VectorStore(path).digests) == [id_of("b")]


def test_a_reused_slot_does_not_lend_its_cosine(vectors):
    vectors.put(id_of("old"), DIGEST, [at(0.9)])
    cosines = vectors.compare(QUERY)
    vectors.drop([id_of("old")])
    vectors.put(id_of("new"), DIGEST, [at(0.1), at(0.1)])
    assert cosines.of(id_of("new")) == 0


def ranked(index, vectors, text, cosines, select=ANY):
    for name, cosine in cosines.items():
        vectors.put(id_of(name), DIGEST, [at(cosine)])
    by_words = index.searcher.with_any(text, select, 10)
    query = Query(text, select, 10, True)
    return index.named(fuse(query, by_words, vectors.compare(QUERY), index.searcher))


def test_a_paraphrase_beats_a_chance_word_and_the_unrelated_is_left_out(index, vectors):
    index.put({"both": "slow site", "chance": "today", "paraphrase": "latency", "unrelated": "x"})
    cosines = {"both": 0.6, "chance": 0.05, "paraphrase": 0.32, "unrelated": 0.2}
    found = ranked(index, vectors, "site so very slow under load today", cosines)
    assert found == ["both", "paraphrase", "chance"]


def test_an_exact_identifier_beats_its_neighbours(index, vectors):
    index.put({"exact": "E4012", "neighbour": "E4013"})
    assert ranked(index, vectors, "E4012", {"exact": 0.3, "neighbour": 0.8})[0] == "exact"


def test_a_rare_namespace_is_found_behind_any_number_of_nearer_memories(index, vectors):
    crowd = dict.fromkeys(range(2 * NEAREST_CHUNKS), 0.9)
    rare = {"near": 0.5, "far": 0.3, "unrelated": 0.1}
    index.put(dict.fromkeys(crowd, "x") | dict.fromkeys(rare, shown("x", "rare")))
    assert ranked(index, vectors, "y", crowd | rare, Filter(1, ["rare"])) == ["near", "far"]
