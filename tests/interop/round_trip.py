"""Passes modules back and forth between irc and TVM.

For each file, in TVM 0.27's spelling, and for what a few passes make of it:
  1. TVM must read what irc prints; without passes, as the module that TVM reads from the file.
  2. irc must read TVM's reprint, and print a module that TVM finds equal to the reprinted one.
     TVM is not asked to read its own reprint: it fails on a scalar type within a tuple.

Usage: round_trip.py IRC FILE...
"""

import subprocess
import sys
from pathlib import Path

import tvm
from tvm.script import from_source

PASS_LISTS = ["", "LegalizeOps", "LegalizeOps,AnnotateTIROpPattern,FuseOps,FuseTIR"]


def irc_print(irc, text, passes=""):
    command = [irc, "opt", "-", f"--passes={passes}"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def round_trip(irc, text, passes):
    module = from_source(irc_print(irc, text, passes))
    if not passes:
        tvm.ir.assert_structural_equal(module, from_source(text))
    reprint = module.script(show_meta=True)
    tvm.ir.assert_structural_equal(from_source(irc_print(irc, reprint)), module)


def main(irc, *files):
    failures = 0
    for file in files:
        for passes in PASS_LISTS:
            try:
                round_trip(irc, Path(file).read_text(), passes)
            except Exception as error:  # TVM raises many kinds.
                failures += 1
                print(f"FAIL {file} --passes={passes}", *str(error).splitlines()[:6], sep="\n")
    total = len(files) * len(PASS_LISTS)
    print(f"{total - failures} of {total} round trips passed")
    return 1 if failures or not total else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
