"""Keeps compiled libraries under digests of all that they were made from.

    CACHE/REQUEST/CONTENTS/model.so, model.h and model.json

REQUEST covers irc, the CPU, the options and the source file. Only irc knows which other files that
leads to, such as external data and shards. It lists them in model.json, and CONTENTS covers them.
"""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import irc_command
from irc_compiler import command

LIBRARY, HEADER, SIGNATURE = "model.so", "model.h", "model.json"
KEPT_SECONDS = 14 * 24 * 60 * 60


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("IRC_CACHE") or Path(caches, "irc")).absolute() / "libraries"


def digest_of(parts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()


def describe(path: Path) -> str:
    """A file's digest, or a folder's list. irc reports a file that cannot be read."""
    with suppress(OSError):
        if path.is_dir():
            return digest_of(sorted(os.listdir(path)))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"


@functools.cache
def compiler_digest() -> str:
    return digest_of([describe(irc_command.PROGRAM), command.run("--host")])


def contents_digest(entry: Path, source: Path) -> str:
    files = json.loads((entry / SIGNATURE).read_bytes())["files"]
    return digest_of(describe(source.parent / name) for name in files)


def find_entry(request: Path, source: Path) -> Path | None:
    for entry in request.glob("[!.]*"):
        with suppress(OSError, ValueError):  # A cleaner of old files may have taken some.
            entry = request / contents_digest(entry, source)
            for path in (entry, entry / LIBRARY, entry / HEADER, entry / SIGNATURE):
                os.utime(path)
            return entry
    return None


def add_entry(request: Path, source: Path, options: Sequence[str]) -> Path:
    with tempfile.TemporaryDirectory(prefix=".", dir=request) as folder:
        draft = Path(folder, "draft")
        draft.mkdir()
        outputs = ["--emit=shared,header,signature", "-o", str(draft / LIBRARY)]
        command.run("compile", *options, *outputs, "--", source)
        entry = request / contents_digest(draft, source)
        shutil.rmtree(entry, ignore_errors=True)
        return draft.rename(entry)


def remove_unused(cache: Path) -> None:
    for entry in cache.glob("*/*"):
        with suppress(OSError):  # Another process may be removing it too.
            if entry.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(entry)


def compiled(source: Path, options: Sequence[str], inputs: Sequence[Path]) -> Path:
    """The folder with the library for `source`. `inputs` are the files that the options name."""
    cache = cache_folder()
    request = cache / digest_of([compiler_digest(), *options, *map(describe, [source, *inputs])])
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    request.mkdir(exist_ok=True)
    # Processes that want one library wait for the first, and then find it.
    with (request / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if entry := find_entry(request, source):
            return entry
        entry = add_entry(request, source, options)
    remove_unused(cache)
    return entry
