"""What nodes say of themselves."""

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
