"""Prints, as JSON, what the installed command line offers and what it demands.

It finds the commands through click, so it depends on no module of meshnode.
"""

import json
import runpy

import click

offers, demands = [], []


def describe(command, path):
    offers.append(path)
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            names = [f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts)]
        else:
            names = [f"{path} argument {arguments.index(parameter) + 1}"]
        for name in names:
            offers.append(
                f"{name} as a {'switch' if getattr(parameter, 'is_flag', 0) else 'value'}"
            )
            offers.extend(f"{name} = {each}" for each in getattr(parameter.type, "choices", ()))
            if parameter.multiple or parameter.nargs == -1:
                offers.append(f"{name}, repeated")
        if parameter.required:
            demands.append([path, names[0]])
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            describe(command.get_command(context, name), f"{path} {name}")


def main(root, *_, **__):
    describe(root, "meshnode")
    print(json.dumps({"offers": offers, "demands": demands}))


click.Command.main = main
runpy.run_module("meshnode", run_name="__main__")
