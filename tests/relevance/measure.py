"""Scores the labelled pairs, tunes a threshold on them, and gives the figures."""

from functools import cache
from math import sqrt
from pathlib import Path

from meshnode.search.relevance import RelevanceScorer
from tests.relevance.labelled import KINDS, PARTS, TUNING, pairs_of
from tests.search.model import model_folder

MODES = ("keyword", "hybrid")
CROSS_RATE = 0.005
"""The most that a tuned threshold may let through of the cross pairs."""
LOWEST_PERCENT = {"keyword": 55, "hybrid": 1}
"""One word of two is no match."""


@cache
def scorer_of(mode):
    if mode == "keyword":
        return RelevanceScorer(None)
    from meshnode.search.embedder import Embedder

    return RelevanceScorer(Embedder(str(model_folder()), Path()).embed)


@cache
def scored(mode, part):
    """The pairs with their scores, and the scores of memories for interests of other areas."""
    areas = {pair.interest: pair.area for pair in pairs_of(part)}
    labelled, cross = [], []
    for pair in pairs_of(part):
        others = [interest for interest, area in areas.items() if area != pair.area]
        own, *rest = scorer_of(mode).scores([pair.interest, *others], pair.title, pair.content, [])
        labelled.append((pair, own))
        cross += rest
    return labelled, cross


def counts(mode, part, threshold):
    """Precision, recall and the rate of cross matches, each as so many of so many."""
    labelled, cross = scored(mode, part)
    found = [pair.match for pair, score in labelled if score >= threshold]
    return (
        (sum(found), len(found)),
        (sum(found), sum(pair.match for pair, _ in labelled)),
        (sum(score >= threshold for score in cross), len(cross)),
    )


def tuned(mode):
    """The threshold with the best F1 on the tuning part, of those within `CROSS_RATE`."""
    f1 = {}
    for percent in range(LOWEST_PERCENT[mode], 101):
        (right, found), (_, wanted), (false, cross) = counts(mode, TUNING, percent / 100)
        if false <= CROSS_RATE * cross:
            f1[percent / 100] = 2 * right / (found + wanted)
    return max(f1, key=f1.get)


def report():
    """Two tables, in Markdown."""
    rates = [["mode", "part", "threshold", "precision", "recall", "cross pairs matched"]]
    kinds = [["matched", *KINDS]]
    for mode in MODES:
        threshold = scorer_of(mode).threshold
        for part in PARTS:
            shares = (_share(*each) for each in counts(mode, part, threshold))
            rates.append([mode, part, str(threshold), *shares])
            labelled, _ = scored(mode, part)
            hits = ([s >= threshold for p, s in labelled if p.kind == kind] for kind in KINDS)
            kinds.append([f"{mode}, {part}", *(f"{sum(each)}/{len(each)}" for each in hits)])
    return f"{_table(rates)}\n\n{_table(kinds)}"


def _share(some, total, z=1.96):
    """With Wilson's 95% interval."""
    middle = (some + z * z / 2) / (total + z * z)
    half = z * sqrt(some * (total - some) / total + z * z / 4) / (total + z * z)
    form = ".2%" if total > 1000 else ".2f"
    return (
        f"{some / total:{form}} ({middle - half:{form}} to {middle + half:{form}}), {some}/{total}"
    )


def _table(rows):
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
