"""The `smarthole-actors` command."""


def main() -> None:
    # Imported here, so that reading recordings does not load typer and rich.
    from smarthole_actors.cli.app import app

    app(prog_name="smarthole-actors")
