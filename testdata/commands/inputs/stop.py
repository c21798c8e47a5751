"""stop.py SIGNAL COMMAND...: succeeds if COMMAND dies of SIGNAL.

For PIPE, nobody reads its output. Another signal is sent while it reads its input.
"""

import os
import signal
import subprocess
import sys

name, *command = sys.argv[1:]
number = signal.Signals[f"SIG{name}"]
signal.signal(number, signal.SIG_DFL)  # A job in the background may have inherited SIG_IGN.
if number == signal.SIGPIPE:
    reader, writer = os.pipe()
    os.close(reader)
    child = subprocess.Popen(command, stdout=writer)
else:
    child = subprocess.Popen(command, stdin=subprocess.PIPE)
    child.stdin.write(b"\n" * (1 << 21))  # More than a pipe holds, so it has begun to read.
    child.stdin.flush()
    child.send_signal(number)
sys.exit(child.wait() != -number)
