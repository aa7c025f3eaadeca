"""Finds what an interest is about, under the words that only ask to be told."""

import re
from dataclasses import dataclass
from itertools import pairwise

from meshnode.search import terms
from meshnode.search.stop_words import STOP_WORDS, VAGUE_WORDS

_BE = r"(?:'m|'re| am| are)"
_ASKING = re.compile(
    r"\b(?:"
    r"(?:tell|notify|alert|inform|ping|warn|wake|update|show|send|give) (?:me|us)(?: up)?"
    r"|let (?:me|us) know|keep (?:me|us) (?:posted|informed|updated|up to date|in the loop)"
    r"|(?:(?:i|we)(?:'d| would)? )?(?:want|need|like|love) to"
    r" (?:know|hear|learn|see|be (?:told|notified|informed|alerted))"
    r"|(?:i|we) (?:really |mostly |only |also )?"
    r"(?:care|own|handle|maintain|follow|track|want|need|look after|work on)"
    rf"|(?:i|we){_BE} (?:responsible|in charge|working|looking|watching|tracking|curious)"
    r"|interested in|(?:watch(?: out)?|look(?:ing)? out) for|keep an eye on"
    r"|(?:any|all) (?:news|updates?|info|information|notes|memories|mentions?)(?= (?:on|about|of))"
    r"|^(?:news|updates|info|information|notes|memories)(?= (?:on|about))"
    r"|(?:anything|everything)(?: new)?(?: that)?(?: to do with| mentions| mentioning)?"
    r"|(?:related|relating|relevant) to|regarding|concerning|involving|whenever|please"
    r")\b(?: (?:about|on|of|for|when|whenever|if|with)\b)?"
    "|请?(?:告诉|告訴|通知)我|我想(?:知道|了解)|我?[关關](?:心|注)|有[关關]|[关關][于於]"
    "|について|に関する|教えて",
    re.IGNORECASE,
)
_OR = frozenset({"or", "and", "and/or"})
_VAGUE, _PLAIN = 1, 3


@dataclass(frozen=True, slots=True)
class Key:
    """A word of a subject, or several that stand for each other, as in "Redis or Memcached"."""

    phrases: tuple[terms.Phrase, ...]
    """Any one will do. Each is a term, or two that stand together."""
    weight: int


def subject_of(interest: str) -> str:
    """Of "Tell me about slow queries", it is "slow queries"."""
    plain = " ".join(interest.replace("\u2019", "'").split())
    return " ".join(_ASKING.sub(" ", plain).split()).strip(",.:;!? ")


def keys_of(subject: str) -> list[Key]:
    """Empty if no word of it could match."""
    groups: list[list[terms.Phrase]] = []
    is_listing = may_list = False
    for token in subject.split():
        if token.lower() in _OR:
            is_listing = may_list
            continue
        phrases = _phrases(token)
        may_list = len(phrases) == 1
        if is_listing and may_list:
            groups[-1] += phrases
        else:
            groups += [[each] for each in phrases]
        is_listing = may_list and token.endswith(",")
    return list(dict.fromkeys(Key(tuple(each), _weight(each)) for each in groups))


def _phrases(token: str) -> list[terms.Phrase]:
    """foo_bar gives foo, bar and the two together, so that the parts alone count for less."""
    for tier in terms.telling(token):
        whole = (each for each in tier if "'".join(each) not in STOP_WORDS)
        short = (part for each in whole for part in (pairwise(each) if each[1:] else [each]))
        if phrases := [each for each in short if not _is_filler(each)]:
            return phrases
    return []


def _is_filler(phrase: terms.Phrase) -> bool:
    """A pair of Chinese characters with a particle in it is no word, but is_on is."""
    return any(term in STOP_WORDS and not term.isascii() for term in phrase)


def _weight(phrases: list[terms.Phrase]) -> int:
    return _VAGUE if any(" ".join(each) in VAGUE_WORDS for each in phrases) else _PLAIN
