import random

import pytest

from meshnode.model.errors import UnavailableError
from meshnode.model.limits import QUERY_CHARS
from meshnode.search import word_index
from meshnode.search.source import Filter
from tests.search.conftest import ANY, shown

FOUND = [
    ("Deploying the services", "deployed service"),
    ("Le CAFÉ de Łódź, Straße", "cafe lodz strasse"),
    ("cafe\u0301 nai\u0308ve", "Café naïve"),
    ("\uff21\uff22\uff23 \ufb01le", "abc file"),
    ("Ошибка в БАЗЕ, ёлка", "базе елка"),
    ("كَتَبَ الولد", "كتب"),
    ("call foo_bar() on a.b.c", "foo_bar a.b.c"),
    ("call foo_bar() on a.b.c", "bar"),
    ("failed: ERR_CONN_RESET (0x80070005), E4012", "err_conn_reset 0x80070005 e4012"),
    ("the node restarted", "node's"),
    ("before\0after", "after\0before"),
    ("this AND that, NOT NEAR", 'NOT "near" AND'),
    ("shipped🚀today", "🚀"),
    ("Meshnode™ works", "meshnode"),
    ("我们明天迁移数据库", "数据库"),
    ("我们明天迁移数据库", "迁移 明天"),
    ("我的猫很可爱", "猫"),
    ("使用Kubernetes部署", "kubernetes部署"),
    ("東京タワーに行きました", "タワー"),
    ("ﾃﾞｰﾀﾍﾞｰｽを更新", "データベース"),
    ("서버를 재시작했습니다", "서버 재시작"),
    ("ฉันดื่มน้ำทุกวัน", "น้ำ"),
    ("ຂ້ອຍຮັກພາສາລາວ", "ພາສາ"),
    ("ខ្ញុំស្រឡាញ់ភាសាខ្មែរ", "ភាសា"),
    ("ကျွန်တော်မြန်မာစကားပြောသည်", "မြန်မာ"),
    ("यह किताब हिन्दी में है", "किताब हिन्दी"),
]
NOT_FOUND = [
    ("red apple", "red pear"),
    ("red apple", "red OR pear"),
    ("red apple", "app*"),
    ("red apple", "content:red"),
    ("bar then foo", "foo_bar"),
    ("我们明天迁移数据库", "库数"),
    ("東京。都市", "京都"),
    ("バス", "ハス"),
    ("यह किताब है", "कातिब"),
    ("यह किताब है", "ब"),
    ("anything", ""),
    ("any - thing *", '- * "'),
]


def test_search_finds_words_in_any_script(index):
    index.put({text: text for text, _ in FOUND})
    assert [(text, query) for text, query in FOUND if index.search(query) != [text]] == []


def test_search_needs_every_word_and_knows_no_operator(index):
    index.put({text: text for text, _ in NOT_FOUND})
    assert [(text, query) for text, query in NOT_FOUND if text in index.search(query)] == []


def test_a_title_counts_for_more_than_a_tag_and_a_tag_than_the_content(index):
    index.put({"title": shown("one", title="quorum", tags=["two"])})
    index.put({"tag": shown("one", title="two", tags=["quorum"])})
    index.put({"content": shown("quorum", title="one", tags=["two"])})
    assert index.search("quorum") == ["title", "tag", "content"]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How do we rotate the signing keys?", ["keys", "logs"]),
        ("what is the weather?", []),
        ("to be or not to be", ["play"]),
        ("数据库什么时候迁移", ["zh"]),
        ("猫在哪里", ["cat"]),
        ("서버가 왜 멈췄나요", ["ko"]),
    ],
)
def test_recall_takes_any_word_that_tells_something(index, question, expected):
    index.put({"keys": "Rotate the signing keys monthly", "logs": "Logs rotate daily"})
    index.put({"play": "To be, or not", "zh": "我们明天迁移数据库", "cat": "我的猫很可爱"})
    index.put({"ko": "서버를 재시작했습니다", "other": "这里是北京"})
    assert index.recall(question) == expected


def test_recall_ranks_as_if_it_had_scored_the_common_words_too(index, monkeypatch):
    dice = random.Random(3)
    words, weights = [f"w{rank}" for rank in range(200)], [1 / (rank + 4) for rank in range(200)]
    index.put({n: " ".join(dice.choices(words, weights, k=8)) for n in range(1000)})
    exact = index.recall("w1 w3 w150 w170", count=5)
    monkeypatch.setattr(word_index, "RARE_MATCHES", 100)
    assert index.recall("w1 w3 w150 w170", count=5) == exact
    assert len(index.recall("w1 w3 w150 w170", count=100)) == 100


def test_a_filter_applies_before_the_limit(index):
    index.put({n: shown("a long text with the word needle", "rare") for n in range(3)})
    index.put(dict.fromkeys(range(3, 200), "needle needle"))
    rare = Filter(1, readable=["rare"])
    assert index.search("needle", rare, 3) == index.recall("needle", rare, 3) == [2, 1, 0]


def test_a_query_is_stopped_at_its_deadline(index, monkeypatch):
    index.put(dict.fromkeys(range(3000), "needle"))
    index.searcher.deadline, times = 1, iter([0])
    monkeypatch.setattr(word_index.time, "monotonic", lambda: next(times, 2))
    with pytest.raises(UnavailableError, match="took too long"):
        index.search("needle")


def hostile_text(dice):
    pieces = [
        *"\"'()*^:+-,.{}[]\\%_;\0\r\n\t \u00b7\u00a7\u0301\u093f\u200d\ufeff\ufdfa\U0010ffff",
        *("AND", "OR", "NOT", "NEAR(", "NEAR/2", "title:", "a", "a.", "猫", "น้ำ", "'s", '""'),
    ]
    chosen = (
        dice.choice(pieces) if dice.random() < 0.8 else chr(dice.randrange(0x1F700))
        for _ in range(dice.choice([1, 3, 10, 40, 200]))
    )
    return "".join(chosen).encode(errors="ignore").decode()


def test_any_text_is_a_safe_query_and_finds_itself(index):
    dice = random.Random(6)
    texts = [f"{hostile_text(dice)} n{number}" for number in range(250)]
    texts += [(unit * QUERY_CHARS)[:QUERY_CHARS] for unit in ("a", "a.", "猫", "\ufdfa")]
    texts.append(" ".join(map(str, range(2000)))[:QUERY_CHARS])
    index.put(dict(enumerate(texts)))
    for number, text in enumerate(texts):
        assert number in index.search(text), ascii(text)
        assert number in index.recall(text), ascii(text)
        for find in (index.searcher.with_all, index.searcher.with_any):
            assert all(0 < hit.score <= 1 for hit in find(hostile_text(dice), ANY, 5))


def test_a_pile_of_marks_does_not_stall_the_index(index):
    """Sorted whole, these would take far longer than a test may."""
    index.put({"pile": "a" + "\u0e48\u0e38\uff9e" * 115_000 + " needle"})
    assert index.search("needle") == ["pile"]


def test_expired_memories_take_no_places(index):
    index.put(dict.fromkeys("abc", "a long text with the word needle"))
    index.put(dict.fromkeys(range(100), shown("needle")._replace(stamp=(b"v", "alice", 1))))
    assert index.search("needle", count=2) == ["c", "b"]
