"""Passes modules back and forth between irc and TVM.

For each file, in TVM 0.27's spelling, and for what a few passes make of it:
  1. TVM must read what irc prints; without passes, as the module that TVM reads from the file.
  2. irc must read TVM's reprint, and print a module that TVM finds equal to the reprinted one.
     TVM is not asked to read its own reprint: it fails on a scalar type within a tuple.

TVM must also read the scheduled form of a few modules of plain operators, which it has printed.

Usage: round_trip.py IRC FILE...
"""

import itertools
import subprocess
import sys
from pathlib import Path

import tvm
from tvm.script import from_source

PASS_LISTS = ["", "LegalizeOps", "LegalizeOps,AnnotateTIROpPattern,FuseOps,FuseTIR"]
# At sizes that need no prefetch or mask, for which TVM has no form.
PLAIN = ["R.add(x, x)", "R.nn.softmax(x)", "R.matmul(x, R.permute_dims(x))"]


def irc_print(irc, text, passes="", *options):
    command = [irc, "opt", "-", f"--passes={passes}", *options]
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


def read_scheduled(irc, formula, target):
    source = f"""@R.function\ndef main(x: R.Tensor((32, 96), "float32")):\n    return {formula}\n"""
    text = tvm.IRModule({"main": from_source(source)}).script()
    from_source(irc_print(irc, text, "rewrite,fuse,schedule", "--spelling=0.27", "-t", target))


def checks(irc, files):
    """Yields a name, a function and its arguments."""
    for file in files:
        for passes in PASS_LISTS:
            yield f"{file} --passes={passes}", round_trip, irc, Path(file).read_text(), passes
    for formula, target in itertools.product(PLAIN, ["llvm", "cuda"]):
        yield f"{formula} scheduled for {target}", read_scheduled, irc, formula, target


def main(irc, *files):
    failures = total = 0
    for name, check, *arguments in checks(irc, files):
        total += 1
        try:
            check(*arguments)
        except Exception as error:  # TVM raises many kinds.
            failures += 1
            print(f"FAIL {name}", *str(error).splitlines()[:6], sep="\n")
    print(f"{total - failures} of {total} round trips passed")
    return 1 if failures or not files else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
