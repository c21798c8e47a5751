"""Keeps irc waiting for input until it shows progress on a terminal, and then gives an error."""

import os
import pty
import subprocess

screen, terminal = pty.openpty()
command = ["irc", "compile", "-"]
irc = subprocess.Popen(
    command, stdin=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "vt100"}
)
shown = os.read(screen, 100)
assert b" s, reading\r" in shown, shown
irc.communicate(b"(")
while b"error" not in shown:
    shown += os.read(screen, 1000)
assert b"\r\033[K<stdin>:1:" in shown, shown
