"""The pins suit the ranges on each platform. docs/deploy.md says how to check for wheels."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.ops.programs import ROOT


def applying(lines, platform):
    requirements = (Requirement(line) for line in lines if not line.startswith("#"))
    return [each for each in requirements if not each.marker or each.marker.evaluate(platform)]


@pytest.mark.parametrize("system", ["linux x86_64", "darwin arm64", "darwin x86_64"])
def test_each_dependency_has_one_pin_within_its_range(system):
    platform = dict(zip(("sys_platform", "platform_machine"), system.split(), strict=True))
    platform["python_version"] = "3.12"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (line for lines in project["optional-dependencies"].values() for line in lines)
    pins = applying((ROOT / "requirements-dev.txt").read_text().splitlines(), platform)
    for wanted in applying([*project["dependencies"], *extras], platform):
        [[pin]] = [each.specifier for each in pins if canonicalize_name(each.name) == wanted.name]
        assert pin.version in wanted.specifier, wanted
