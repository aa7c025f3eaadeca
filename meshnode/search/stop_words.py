"""Words that say nothing of a question's subject. Recall passes over them; search does not."""

_ENGLISH = """
a about after again all also am an and any anything are aren't as at be because been before being
but by can can't could d did didn didn't do does doesn doesn't doing don don't for from had has have
having he her here him his how i i'd i'll i'm i've if in into is isn isn't it its just ll m me might
must my no not of on or our please re s shall she should so some something such t than that the
their them then there these they this those to too us ve very was wasn wasn't we we'll we're we've
were what when where whether which while who whom whose why will with won't would you you're your
"""
_CHINESE = (
    "的 了 是 在 和 有 我 你 他 她 它 们 們 这 這 那 哪 里 裡 吗 嗎 呢 什 么 麼 怎 不 一 个 個 何"
)

STOP_WORDS = frozenset(f"{_ENGLISH} {_CHINESE}".split())

_VAGUE = """
affect affects bad bug bugs cause caused causes change changed changes error errors especially fail
failed fails failure failures get gets getting go goes going happen happens include includes
including issue issues let lets like make makes new news often one only other out problem problems
really result results run running see stuff thing things topic topics trouble up update updates use
used uses using way ways work works
"""

VAGUE_WORDS = frozenset(_VAGUE.split())
"""They fit any subject. In an interest they count for less, as there is no corpus to say so."""
