"""The `meshnode` command."""


def main() -> None:
    from meshnode.cli.main import main

    main()
