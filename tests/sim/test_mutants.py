"""`make mutants` is too slow for every run, so this notices when a patch has gone stale."""

import pytest

from tests.sim.mutants import ROOT
from tests.sim.patches import PATCHES


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_a_patch_applies_and_leaves_valid_code(patch):
    source = (ROOT / patch.path).read_text()
    patched = patch.applied_to(source)
    compile(patched, patch.path, "exec")
    assert patched != source


def test_a_stale_patch_says_so():
    with pytest.raises(LookupError, match=r"matches .* 0 times"):
        PATCHES[0].applied_to("")
