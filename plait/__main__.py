"""`python -m plait` is the command `plait`."""

import sys

from plait.command import main

sys.exit(main())
