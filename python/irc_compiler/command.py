"""Runs the irc command, and turns its messages into exceptions and warnings."""

import os
import subprocess
import warnings

import irc_command

StrPath = str | os.PathLike[str]


class CompileError(RuntimeError):
    """irc refused a model or an option. The text is irc's own message."""


class CompileWarning(UserWarning):
    """irc warned of something, or left a graph to PyTorch."""


def run(*arguments: StrPath) -> str:
    """Returns what irc wrote to standard output."""
    done = subprocess.run(
        [irc_command.PROGRAM, *arguments],
        env=irc_command.environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    messages = done.stderr.removesuffix("Try 'irc compile --help'.\n").rstrip()
    if done.returncode:
        raise CompileError(messages or f"irc ended with the status {done.returncode}")
    if "warning: " in messages:
        warnings.warn(messages, CompileWarning, stacklevel=2)
    return done.stdout
