"""`python -m streampca` runs the `streampca` command."""

import sys

from streampca.cli import main

sys.exit(main())
