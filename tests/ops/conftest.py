import pytest

from tests.e2e.conftest import rig, scratch_environment  # noqa: F401
from tests.ops.terraform import Terraform


@pytest.fixture(scope="session")
def terraform(tmp_path_factory):
    return Terraform(tmp_path_factory.mktemp("terraform"))


@pytest.fixture(scope="session")
def user_data(terraform):
    return terraform.user_data()
