"""The irc command that the wheel holds. It is apart from irc_compiler so that it starts quickly."""

import os
import signal
import sys
from pathlib import Path

TOOLS = Path(__file__).parent / "bin"
PROGRAM = TOOLS / "irc"
# auditwheel puts LLVM's libraries there.
LIBRARIES = Path(__file__).parent.parent / "irc_compiler.libs"


def environment() -> dict[str, str]:
    """What lets irc find its linker and its libraries, even where /proc is not mounted."""
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(TOOLS), str(LIBRARIES)]
    search = os.pathsep.join(filter(None, folders))
    return os.environ | {"IRC_TOOLS": str(TOOLS), "LD_LIBRARY_PATH": search}


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and irc would inherit that.
    os.execve(PROGRAM, sys.argv, environment())
