"""Runs a script with other libraries' compiled extensions served by driveops."""

import argparse
import runpy
import sys
from pathlib import Path

from driveops.compat import registry
from driveops.compat.installation import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m driveops.compat",
        description=__doc__,
        epilog=f"It installs these adapters: {', '.join(registry.default_names())}.",
        allow_abbrev=False,
    )
    parser.add_argument("--replace", action="store_true", help="also in the place of compiled packages that exist")
    parser.add_argument("--local-rank", "--local_rank", help="passed on, since some launchers put it first")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS…")
    options = parser.parse_args()
    if not options.command or not Path(options.command[0]).is_file():
        parser.error(f"SCRIPT must be a file, got {options.command[0] if options.command else 'none'}")
    script, *arguments = options.command
    install(replace=options.replace)
    if options.local_rank is not None:
        arguments.insert(0, f"--local-rank={options.local_rank}")
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
