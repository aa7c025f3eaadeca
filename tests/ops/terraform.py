"""Terraform on a copy of the module, with the provider from a folder and no network."""

import json
import os
import platform
import re
import shutil

from tests.needs import need
from tests.ops.programs import OPS, ROOT, TERRAFORM, check

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Terraform:
    def __init__(self, folder):
        self._module = folder / "terraform"
        local = shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars*")
        shutil.copytree(TERRAFORM, self._module, ignore=local)
        shutil.copytree(OPS, folder / "ops")
        self._environment = {"HOME": str(folder), "CHECKPOINT_DISABLE": "1"}
        self.run("init", f"-plugin-dir={self._mirror(folder / 'mirror')}")

    def run(self, *words):
        environment = {"PATH": os.environ["PATH"], **self._environment}
        return check("terraform", *words, "-no-color", cwd=self._module, env=environment)

    def user_data(self):
        """What the first host gets in each run of the tests."""
        printed = self.run("test", "-json", "-verbose", "-filter=tests/mesh.tftest.hcl")
        return {
            line["@testrun"]: resource["values"]["user_data"]
            for line in map(json.loads, printed.splitlines())
            if line["type"] == "test_state"
            for resource in line["test_state"]["root_module"]["resources"]
            if resource["address"] == "digitalocean_droplet.node[0]"
        }

    def _mirror(self, folder):
        built = sorted(ROOT.glob("build/terraform-provider/bin/terraform-provider-digitalocean_v*"))
        need(built, "the DigitalOcean provider in build/terraform-provider, as .ci/run puts it")
        source = re.search(r"provider\[(\S+/digitalocean)\]", self.run("providers"))[1]
        machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
        version = re.search(r"_v([\d.]+)", built[-1].name)[1]
        place = folder / source / version / f"{platform.system().lower()}_{machine}"
        place.mkdir(parents=True)
        shutil.copy(built[-1], place)
        return folder
