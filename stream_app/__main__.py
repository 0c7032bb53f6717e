"""`python -m stream_app` is the `stream-app` command."""

import sys

from stream_app.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
