"""The `sunsu` command."""

import sys

import sunsu
from sunsu.compat import launcher

USAGE = """\
usage: sunsu run SCRIPT [ARG ...]     run a program as python does, with `import jax` giving Sunsu
       sunsu run -m MODULE [ARG ...]
       sunsu run -c CODE [ARG ...]
       sunsu run                      read a program from standard input, or open a prompt
       sunsu cache                    show the cache of machine code
       sunsu cache clear              empty it
       sunsu --version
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


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    match sys.argv[1:]:
        case ["run", *arguments]:
            return launcher.run(arguments)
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
