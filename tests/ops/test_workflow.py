import os
import re
import shlex
from pathlib import Path

import click
import yaml

from meshnode.cli.context import CommandContext
from meshnode.cli.main import meshnode
from tests.ops.programs import OPS, ROOT, TERRAFORM, check, program

WORKFLOW = OPS / "github/gate.yml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]


def test_actionlint_accepts_the_workflow():
    check("actionlint", "-shellcheck", program("shellcheck"), WORKFLOW)


def test_shellcheck_accepts_every_script():
    scripts = [
        each for top in (OPS, TERRAFORM, Path(__file__).parent) for each in top.rglob("*.sh")
    ]
    check("shellcheck", ROOT / ".ci/run", *scripts)


def test_the_gate_takes_the_workflow_s_commands(tmp_path):
    inventory = tmp_path / "inventory.json"
    inventory.touch()
    gate = meshnode.get_command(click.Context(meshnode), "gate")
    scripts = "\n".join(step.get("run", "") for job in JOBS.values() for step in job["steps"])
    drivers = []
    for flags in re.findall(r"meshnode gate run (.*)", scripts):
        words = shlex.split(flags.replace("$RUNNER_TEMP", os.fspath(tmp_path)))
        drivers.append(words[words.index("--driver") + 1])
        gate.commands["run"].make_context("run", words, obj=CommandContext()).close()
    assert drivers == ["local", "netns", "ssh"]


def test_the_workflow_sets_each_variable_that_terraform_requires():
    blocks = re.findall(
        r'variable "(\w+)" (.*?)\n}', (TERRAFORM / "variables.tf").read_text(), re.S
    )
    required = {name for name, block in blocks if "\n  default" not in block}
    given = set(re.findall(r"TF_VAR_(\w+)", WORKFLOW.read_text()))
    assert required and required <= given <= set(dict(blocks))
