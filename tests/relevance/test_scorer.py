import subprocess
import sys

import pytest

from meshnode.search.relevance import RelevanceScorer, has_subject
from tests.needs import need
from tests.relevance.measure import MODES, scorer_of
from tests.search import model


@pytest.fixture(params=MODES)
def scorer(request):
    need(request.param == "keyword" or model.model_folder(), model.WANTED)
    return scorer_of(request.param)


@pytest.mark.parametrize(
    ("interest", "content"),
    [
        ("Tell me about deploys", "We deployed on Friday."),
        ("I care about Postgres", "postgresql is on version 16 now"),
        ("anything on PostgreSQL", "Postgres is on version 16 now"),
        ("foo_bar", "The call to fooBar() is gone."),
        ("rate limits", "The ratelimit is 100 a minute."),
        ("Redis or Memcached", "Memcached was restarted."),
        ("告诉我关于数据库迁移", "明天迁移数据库"),
        ("서버", "서버를 재시작했습니다"),
    ],
)
def test_the_key_words_match_and_an_unrelated_memory_does_not(scorer, interest, content):
    assert scorer.threshold <= scorer.scores([interest], "", content, [])[0] <= 1
    for other in ("The plants are watered on Mondays.", "점심 메뉴는 김치찌개입니다", ""):
        assert 0 <= scorer.scores([interest], "", other, [])[0] < scorer.threshold


@pytest.mark.parametrize("interest", ["", "?!", "the", "Tell me about anything", "I care about it"])
def test_an_interest_without_a_subject_matches_nothing(scorer, interest):
    assert not has_subject(interest)
    assert scorer.scores([interest], "", interest, []) == [0]


def test_words_count_together_only_in_one_passage_or_with_the_title_and_tags():
    content = f"kafka {'filler ' * 100} consumer {'filler ' * 100} lag"
    scores = RelevanceScorer(None).scores
    assert scores(["kafka consumer lag"], "", content, []) == [pytest.approx(1 / 3)]
    assert scores(["kafka consumer lag"], "Kafka", content, ["consumers"]) == [1]


def test_a_memory_is_embedded_once_for_all_interests_and_an_interest_once():
    np = pytest.importorskip("numpy")
    embedded = []
    scorer = RelevanceScorer(lambda text: embedded.append(text) or np.ones(1, np.float32))
    for content in ("first", "second"):
        scorer.scores(["cats", "dogs"], "", content, [])
    assert embedded == ["cats", "dogs", "first", "second"]


def test_keywords_need_no_numpy():
    code = (
        "import sys; from meshnode.search.relevance import RelevanceScorer;"
        "RelevanceScorer(None).scores(['cats'], '', 'cats', []); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
