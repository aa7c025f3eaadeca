import pytest

from tests.sim.mesh import Mesh


@pytest.fixture
def mesh():
    """Four linked nodes that trust one another fully. Bob lives on b."""
    mesh = Mesh()
    mesh["b"].register("bob")
    mesh.run()
    yield mesh
    mesh.stop()
