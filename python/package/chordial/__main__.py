"""The `chordial` command."""

import os
import signal
import sys
import sysconfig

from ._native import command


def main() -> None:
    # The command has its own ways with Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    script = os.path.abspath(sys.argv[0])
    if __name__ == "__main__":
        script = os.path.join(sysconfig.get_path("scripts"), "chordial")
    sys.exit(command(["chordial", *sys.argv[1:]], script))


if __name__ == "__main__":
    main()
