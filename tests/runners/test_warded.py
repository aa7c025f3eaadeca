import os
import signal
import subprocess
import sys

import pytest

from meshnode.runners.workers.posts import Post
from meshnode.runners.workers.warded import Ending, Warded
from tests.e2e.agents.workers import is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands over orphans")

DAEMON = "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' &) | head -1"


def shell(script, **options):
    return Warded(["sh", "-c", script], os.environ, stdout=subprocess.PIPE, grace_s=0.1, **options)


def test_a_daemon_that_ignores_the_request_to_stop_is_killed():
    with shell(f"{DAEMON}; sleep 600") as child, child.stdout:
        daemon = int(child.stdout.readline())
        assert child.wait(0) is None
    assert not is_alive(daemon)
    assert not is_alive(child.pid)


def test_a_failure_leaves_nothing_behind():
    with shell(f"{DAEMON}; exit 3") as child, child.stdout:
        assert child.wait() == Ending(3)
        assert not is_alive(int(child.stdout.readline()))


def test_a_success_may_leave_a_daemon_but_not_the_lock(tmp_path):
    post = Post(tmp_path / "post.lock", "")
    with post.working() as lock, shell(DAEMON, locks=[lock]) as child, child.stdout:
        daemon = int(child.stdout.readline())
        assert child.wait().is_success
    try:
        assert is_alive(daemon)
        with post.working() as lock:
            assert lock is not None
    finally:
        os.kill(daemon, signal.SIGKILL)


def test_a_command_that_signals_its_own_group_does_not_reach_the_warden():
    with shell("trap '' TERM; kill 0") as child, child.stdout:
        assert child.wait().is_success


def test_a_command_starts_with_no_signal_ignored_by_python():
    with shell("kill -PIPE $$") as child, child.stdout:
        assert child.wait() == Ending(-signal.SIGPIPE)
