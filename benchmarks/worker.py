"""Takes one measurement in a process of its own: `worker MODULE:FUNCTION LOOP ARGUMENTS`."""

import functools
import importlib
import json
import resource
import sys

from smarthole_actors.cli.load import run_on


def main(target: str, loop: str, arguments: str) -> None:
    # A thousand connections, or a thousand threads' files, pass the usual soft limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8_192) if most > 0 else 8_192, most))
    module, function = target.split(":")
    measure = functools.partial(
        getattr(importlib.import_module(f"benchmarks.{module}"), function), **json.loads(arguments)
    )
    print(json.dumps(measure() if loop == "threads" else run_on(loop, measure)))


if __name__ == "__main__":
    main(*sys.argv[1:])
