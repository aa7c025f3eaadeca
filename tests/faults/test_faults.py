"""Each fault at a small size."""

import pytest

from tests.faults.disks import can_mount, ext4, tmpfs
from tests.faults.findings import Findings
from tests.faults.flips import flipped_anywhere, flipped_entries
from tests.faults.full_disk import full_disk
from tests.faults.kills import kills
from tests.faults.lost_disk import lost_disk
from tests.faults.power_cuts import power_cuts
from tests.faults.soak import ALLOWED, judge, soak
from tests.needs import need


def test_kills_and_pauses_lose_and_duplicate_nothing():
    findings = kills(3, seed=1)
    assert not findings.failures, findings


def test_a_power_cut_of_all_nodes_loses_nothing():
    need(can_mount(ext4), "root, mkfs.ext4, mount and a loop device")
    findings = power_cuts(1, seed=1)
    assert not findings.failures, findings


def test_a_lost_disk_takes_no_write_that_met_quorum():
    findings = lost_disk(100, seed=1)
    assert not findings.failures, findings


def test_a_full_disk_refuses_writes_serves_reads_and_recovers():
    need(can_mount(tmpfs), "root and mount, for a tmpfs")
    findings = full_disk(32, seed=1)
    assert not findings.failures, findings


def test_a_flipped_payload_or_header_is_withheld_named_and_fetched_again():
    findings = flipped_entries(2, seed=1)
    assert not findings.failures, findings


def test_the_remedies_for_flips_at_random_offsets_bring_everything_back():
    findings = flipped_anywhere(1, seed=1)
    assert not findings.failures, findings


def test_a_short_soak_stays_flat():
    findings = soak(6, seed=1)
    assert not findings.failures, findings


@pytest.mark.parametrize("leaking", ALLOWED)
def test_the_rule_for_flatness_catches_a_slow_leak(leaking):
    flat, findings = dict.fromkeys(ALLOWED, 100), Findings()
    judge("a", [flat | {leaking: ALLOWED[leaking] * step / 40} for step in range(160)], findings)
    assert [failure.partition(" of a")[0] for failure in findings.failures] == [leaking]
