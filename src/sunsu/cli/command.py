"""The `sunsu` command. Each part is imported when it is asked for, so that `run` starts soon."""

import sys

import sunsu
from sunsu.cli.errors import CommandError
from sunsu.compat import launcher

USAGE = """\
usage: sunsu run [PROGRAM]        run it as python does, with `import jax` giving Sunsu
       sunsu profile PROGRAM      run it, and show where the time went
       sunsu compare [--jax PYTHON] PROGRAM
                                  run it under JAX and Sunsu, and compare times and numbers
       sunsu enable               make `import jax` give Sunsu everywhere in this environment
       sunsu disable              undo that
       sunsu cache [clear]        show or empty the cache of machine code
       sunsu --version

PROGRAM is SCRIPT, -m MODULE or -c CODE, and then its arguments.
"""


def _cache(clear: bool) -> int:
    from sunsu.engine.runtime import disk  # It reads the settings, which `run` must leave unread.

    if disk.folder() is None:
        print("The cache is switched off, as SUNSU_CACHE_MB is 0 or there is no home folder.")
        return 0
    if clear:
        disk.trim(0)
    sizes = [size for _, size, _ in disk.entries()]
    print(f"folder:  {disk.folder()}\nentries: {len(sizes)}")
    print(f"size:    {sum(sizes) / 2**20:.1f} MB of {disk.size_limit() >> 20} MB")
    if disk.is_exposed():
        print("It is not used, because other users could write to it. Run chmod 700 on it.")
    if clear and sizes:
        print("sunsu: some entries could not be deleted.", file=sys.stderr)
        return 1
    return 0


def _compare(arguments: list[str], jax_python: str) -> int:
    from sunsu.cli.comparison import compare

    compare(arguments, jax_python)
    return 0


def _dispatch(words: list[str]) -> int:
    match words:
        case ["run", *arguments]:
            return launcher.run(arguments)
        case ["profile", *arguments] if arguments:
            from sunsu.cli.profiling import profile

            return profile(arguments)
        case ["compare", "--jax", python, *arguments] if arguments:
            return _compare(arguments, python)
        case ["compare", *arguments] if arguments and not arguments[0].startswith("--"):
            return _compare(arguments, sys.executable)
        case ["enable" | "disable" as action]:
            from sunsu.cli import stand_ins

            (stand_ins.enable if action == "enable" else stand_ins.disable)()
            return 0
        case ["cache"] | ["cache", "show"]:
            return _cache(clear=False)
        case ["cache", "clear" | "--clear"]:
            return _cache(clear=True)
        case ["--version" | "-V"]:
            print(f"sunsu {sunsu.__version__}")
            return 0
        case ["--help" | "-h" | "help"]:
            print(USAGE, end="")
            return 0
    print(USAGE, end="", file=sys.stderr)
    return 2


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    words = sys.argv[1:]
    try:
        return _dispatch(words)
    except CommandError as error:
        print(f"sunsu {words[0]}: {error}", file=sys.stderr)
        return 1
