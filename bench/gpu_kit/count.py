"""Counts what needs no GPU in a large half-precision product: the machine instructions of its main
loop, and its bank conflicts in the simulator. Needs ptxas and nvdisasm on the path."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SIZE = 4096
# The simulator runs the same tile over fewer rows and columns, and just enough terms for the same
# loop.
SIMULATED = (256, 256, 1024)
INSTRUCTION = re.compile(r"\s+/\*\w+\*/\s+(?:@\S+\s+)?(\w+)(?:.*`\((\S+)\))?")


def write_product(path: Path, dtype: str, rows: int, columns: int, depth: int) -> Path:
    a, b = (f'R.Tensor({shape}, "{dtype}")' for shape in ((rows, depth), (depth, columns)))
    path.write_text(f"@R.function\ndef main(a: {a}, b: {b}):\n    return R.matmul(a, b)\n")
    return path


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def main_loop(listing: str) -> Counter[str]:
    """The instructions of the shortest loop that multiplies."""
    names: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in listing.splitlines():
        if line.endswith(":"):
            labels[line.removesuffix(":")] = len(names)
        elif found := INSTRUCTION.match(line):
            names.append(found[1])
            if found[1] == "BRA" and found[2] in labels:
                loops.append(Counter(names[labels[found[2]] :]))
    return min((loop for loop in loops if loop["HMMA"]), key=Counter.total)


def count(irc: Path, folder: Path, dtype: str, architecture: str) -> bool:
    """Prints a row, and returns whether it meets the goals."""
    large = write_product(folder / "large.ir", dtype, SIZE, SIZE, SIZE)
    ptx, code, schedule = folder / "large.ptx", folder / "large.cubin", folder / "tile.py"
    compile_large: list[str | Path] = [irc, "compile", large, "-t", f"cuda -arch={architecture}"]
    run(*compile_large, "-o", ptx)
    run(*compile_large, "--emit=schedule", "-o", schedule)
    run("ptxas", f"-arch={architecture}", ptx, "-o", code)
    loop = main_loop(run("nvdisasm", "-c", code))
    small = write_product(folder / "small.ir", dtype, *SIMULATED)
    target = f"cuda-sim -arch={architecture} -report=bank-conflicts"
    report = run(irc, "run", small, "-t", target, "--schedule", schedule)
    [(conflicts, accesses)] = re.findall(r"has (\d+) bank conflicts in (\d+)", report)
    share, loads = loop["HMMA"] / loop.total(), loop["LDG"] + loop["LD"]
    print(
        f"| {dtype} | {architecture} | {loop['HMMA']} of {loop.total()} ({share:.0%}) "
        f"| {loop['LDGSTS']} | {loads} | {conflicts} in {accesses} |"
    )
    return share >= 0.5 and not loads and conflicts == "0"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, default=Path(__file__).parents[2] / "build" / "irc")
    irc = parser.parse_args().irc
    print("| Dtype | GPU | HMMA | Asynchronous copies | Other global loads | Bank conflicts |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        are_met = [
            count(irc, Path(folder), dtype, architecture)
            for dtype in ("float16", "bfloat16")
            for architecture in ("sm_80", "sm_90")
        ]
    return int(not all(are_met))


if __name__ == "__main__":
    sys.exit(main())
