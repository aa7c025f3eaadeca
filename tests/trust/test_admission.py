import shlex

import pytest

from meshnode.model.errors import InvalidError
from meshnode.model.globs import check_namespace_glob, split_list
from meshnode.trust.admission import Rights
from meshnode.trust.scope import NOTHING
from meshnode.trust.terms import Role

RIGHTS = Rights("b", NOTHING, Role.MEMBER)


@pytest.mark.parametrize("count", [1, 20])
def test_a_peers_namespace_stays_one_word_of_the_remedy(count):
    namespace = "a;touch${IFS}x'`id`"
    remedy = RIGHTS.remedy("--namespaces", tuple(f"n{n}" for n in range(count)), namespace)
    words = shlex.split(remedy.partition(": ")[2])
    assert words[:-1] == ["meshnode", "peer", "allow", "b", "--namespaces"]
    assert split_list(words[-1:])[-1] == namespace


def test_a_shortened_list_cannot_be_pasted_in_place_of_the_whole():
    listed = shlex.split(RIGHTS.remedy("--namespaces", ("n",) * 20, "x"))[-1]
    with pytest.raises(InvalidError):
        check_namespace_glob(split_list([listed])[0])
