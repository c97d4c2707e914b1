"""The `baton` command, which is native code in the package's extension."""

import os
import signal
import sys

from baton import _core


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Python installs no handler if the parent had SIGINT ignored, as for a background job.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.run_command([b"baton", *map(os.fsencode, sys.argv[1:])]))


if __name__ == "__main__":
    main()
