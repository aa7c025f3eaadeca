import re
from pathlib import Path

import pytest

from tests.needs import need
from tests.relevance.labelled import MATCHING, PARTS, pairs_of
from tests.relevance.measure import MODES, counts, scorer_of, tuned
from tests.search import model

PAGE = Path(__file__).parents[2] / "docs" / "relevance-quality.md"


def test_no_memory_is_in_the_set_twice_and_labels_agree_with_kinds():
    pairs = [pair for part in PARTS for pair in pairs_of(part)]
    assert len({pair.content for pair in pairs}) == len(pairs) == 432
    assert all(pair.match == (pair.kind in MATCHING) for pair in pairs)


@pytest.mark.parametrize("mode", MODES)
def test_the_threshold_is_the_tuned_one_and_gives_the_documented_figures(mode):
    """The margins are for other processors, on which a quantized model rounds differently."""
    need(mode == "keyword" or model.model_folder(), model.WANTED)
    threshold = scorer_of(mode).threshold
    assert tuned(mode) == pytest.approx(threshold, abs=0.021)
    for part in PARTS:
        (row,) = re.findall(rf"\| {mode} \| {part} \| {threshold} \|.*", PAGE.read_text("utf-8"))
        documented = [int(some) / int(total) for some, total in re.findall(r"(\d+)/(\d+)", row)]
        measured = [some / total for some, total in counts(mode, part, threshold)]
        assert measured[:2] == pytest.approx(documented[:2], abs=0.04)
        assert measured[2] == pytest.approx(documented[2], abs=0.0015)
