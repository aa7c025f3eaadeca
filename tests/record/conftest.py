from tests.replication.conftest import mesh

__all__ = ["mesh"]
