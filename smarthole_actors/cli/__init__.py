"""The `smarthole-actors` command, with one file for each command or family of commands."""


def main() -> None:
    # Imported here, so that the process in which `bench` measures memory does not load typer.
    from smarthole_actors.cli.app import run

    run()
