import os
import signal
import subprocess
import sys

import pytest

from meshnode.runners.workers.job_lock import JobLock
from meshnode.runners.workers.process import MonitoredProcess, ProcessResult
from tests.e2e.runners.workers import is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands over orphans")

DAEMON = "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' &) | head -1"


def shell(script, **options):
    return MonitoredProcess(
        ["sh", "-c", script], os.environ, stdout=subprocess.PIPE, grace_s=0.1, **options
    )


def test_a_daemon_that_ignores_the_request_to_stop_is_killed():
    with shell(f"{DAEMON}; sleep 600") as child, child.stdout:
        daemon = int(child.stdout.readline())
        assert child.wait(0) is None
    assert not is_alive(daemon)
    assert not is_alive(child.pid)


def test_a_failure_leaves_nothing_behind():
    with shell(f"{DAEMON}; exit 3") as child, child.stdout:
        assert child.wait() == ProcessResult(3)
        assert not is_alive(int(child.stdout.readline()))


def test_a_success_may_leave_a_daemon_but_not_the_lock(tmp_path):
    job_lock = JobLock(tmp_path / "job.lock", "")
    with job_lock.child_lock() as lock, shell(DAEMON, locks=[lock]) as child, child.stdout:
        daemon = int(child.stdout.readline())
        assert child.wait().is_success
    try:
        assert is_alive(daemon)
        with job_lock.child_lock() as lock:
            assert lock is not None
    finally:
        os.kill(daemon, signal.SIGKILL)


def test_a_command_that_signals_its_own_group_does_not_reach_the_monitor():
    with shell("trap '' TERM; kill 0") as child, child.stdout:
        assert child.wait().is_success


def test_a_command_starts_with_no_signal_ignored_by_python():
    with shell("kill -PIPE $$") as child, child.stdout:
        assert child.wait() == ProcessResult(-signal.SIGPIPE)
