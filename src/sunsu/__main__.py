"""`python -m sunsu`: the same as the `sunsu` command."""

import sys

from sunsu.cli.command import main

sys.exit(main())
