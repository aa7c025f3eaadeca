from meshnode.features.memory.search import within_budget
from meshnode.model.memories import estimate_tokens
from meshnode.search.text import CHUNK_BYTES, CHUNKS, chunks_of


def test_a_token_is_four_letters_or_one_ideograph():
    assert list(map(estimate_tokens, ["", "a", "a" * 400, "猫" * 400, "я" * 300])) == [
        0,
        1,
        100,
        400,
        200,
    ]


def test_what_does_not_fit_makes_way_for_what_does():
    sized = [("a", 6), ("b", 5), ("c", 4), ("d", 1), ("e", 0), ("f", 0)]
    assert [name for name, _ in within_budget(sized, 10, 3)] == ["a", "c", "e"]
    assert within_budget(sized, 0, 10) == sized


def test_chunks_cover_a_text_and_end_with_its_sentences():
    content = " ".join(f"This is sentence {number}." for number in range(200))
    chunks = chunks_of("Title", content)
    assert "".join(chunks) == f"Title\n{content}"
    assert all(chunk.rstrip().endswith(".") and len(chunk) <= CHUNK_BYTES for chunk in chunks)


def test_a_huge_text_is_sampled_from_start_to_end():
    chunks = chunks_of("first", "猫" * 300_000 + " last")
    assert len(chunks) == CHUNKS
    assert chunks[0].startswith("first") and chunks[-1].endswith("last")
