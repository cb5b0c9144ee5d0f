"""The `tcc` command. The program lies inside the package, from where it finds NVIDIA's wheels."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "tcc"), ["tcc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
