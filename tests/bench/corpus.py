"""Generated memories, and queries for them.

The words are those of the prose in Python's standard library, ranked by their use there and drawn
by Zipf's law. So the commonest is in most memories, and a model's tokenizer knows nearly all.
"""

import random
import re
import sysconfig
from collections import Counter
from functools import cache
from itertools import accumulate
from pathlib import Path

NAMESPACES = 20
TITLE_WORDS = 3
CONTENT_WORDS = (8, 24)
COMMON_WORDS = 100


@cache
def vocabulary():
    """Returns the words, with the most frequent first."""
    counts = Counter()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        counts.update(re.findall(r"(?<=[a-z,.] )[a-z]{2,14}(?= [a-z])", path.read_text("latin-1")))
    return [word for word, _ in counts.most_common()]


class Corpus:
    def __init__(self, size):
        self._random = random.Random(1)
        self._weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary()) + 1)))
        self.memories = [self._memory(number) for number in range(size)]

    def searches(self, count):
        """Gives (kind, text, namespace), evenly by kind. All but `common_word` have a match."""
        kinds = {
            "one_word": lambda memory: self._pick(memory, 1),
            "two_words": lambda memory: self._pick(memory, 2),
            "in_namespace": lambda memory: self._pick(memory, 2),
            "running_text": lambda memory: " ".join(memory["content"].split()[:4]),
            "identifier": lambda memory: memory["content"].split()[-1],
            "common_word": lambda _: self._random.choice(vocabulary()[:COMMON_WORDS]),
        }
        for number in range(count):
            kind, memory = list(kinds)[number % len(kinds)], self._random.choice(self.memories)
            yield kind, kinds[kind](memory), memory["namespace"] if kind == "in_namespace" else None

    def questions(self, count):
        """Gives (text, namespace). A text is 6 adjacent words of a memory; 1 in 4 is filtered."""
        for number in range(count):
            memory = self._random.choice(self.memories)
            text = f"what do we know about {' '.join(memory['content'].split()[:6])}?"
            yield text, None if number % 4 else memory["namespace"]

    def _memory(self, number):
        words = self._words(self._random.randint(*CONTENT_WORDS))
        return {
            "namespace": f"project/{self._random.randrange(NAMESPACES)}",
            "title": self._words(TITLE_WORDS),
            "content": f"{words} task-{number}",
        }

    def _words(self, count):
        return " ".join(self._random.choices(vocabulary(), cum_weights=self._weights, k=count))

    def _pick(self, memory, count):
        """Picks words of a memory by their frequency, leaving out stop words such as "the"."""
        from meshnode.search.text import STOP_WORDS  # release 1 imports this file, and lacks it

        words = memory["content"].split()
        telling = [word for word in words[:-1] if word not in STOP_WORDS] or words
        return " ".join(self._random.sample(telling, min(count, len(telling))))
