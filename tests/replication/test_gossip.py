"""What nodes say of themselves."""

from functools import partial

from tests.sim.mesh import Mesh


def test_a_status_made_under_a_clock_that_was_ahead_is_outbid_through_a_relay():
    mesh = Mesh("abc")
    a, b, c = mesh
    mesh.part(a, c)
    a.skew_s = 60 * 86_400
    mesh.run(40)
    a.crash()
    mesh.run(110)
    b.restart()
    a.skew_s = 0
    a.start()
    mesh.run(100)
    assert c.process.replica.gossip.fresh(a.key, c.process.clock.monotonic())


def test_a_link_that_opens_just_after_the_start_learns_the_addresses():
    mesh = Mesh("ab")
    a, b = mesh
    mesh.run()
    a.restart()
    a.process.driver.act(partial(a.process.replica.gossip.describe, ["a.example:1"], {}, {}))
    heard = b.process.replica.gossip.heard
    mesh.until(lambda: heard[a.key].status.instance == a.process.replica.state.instance)
    assert heard[a.key].status.addresses == ["a.example:1"]
    own = a.process.replica.gossip
    a.process.driver.act(partial(own.describe, ["a.example:2"], {}, {}))
    assert own.heard[a.key].status.addresses == ["a.example:2"]
