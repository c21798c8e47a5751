"""Runs the commands that the Markdown pages and `irc COMMAND --help` show.

Each page runs from the top, in one shell, in a new folder with the sample files of
testdata/manual/inputs and links to the repository's folders. CONTRIBUTING.md says how to write a
page for it. irc must be on the path.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "testdata" / "manual" / "inputs"
TENSORS = {"weights.safetensors": "weight=48x64", "image.npy": "x=8x64"}
NEEDS = ["cross", "download", "gpu", "interop", "python", "root"]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# In a sentence or a table, a whole command names a module or a source file and has no PLACEHOLDER.
INLINE = re.compile(r"`(make\b[^`]*|(?:irc|cc) (?![^`]*\b[A-Z]{3})[^`]*\.(?:ir|onnx|c)\b[^`]*)`")

# Stands before irc on the path, to cut searches and timings short.
HASTY_IRC = """#!/bin/sh
case $1 in
tune) set -- "$@" --trials 2 ;;
bench) set -- "$@" --runs 1 ;;
esac
exec "$REAL_IRC" "$@"
"""

# The repository's own targets would run this test again, so they are only noted, to be checked by
# a dry run; the unit tests are among them.
PRELUDE = """
make() {
    if command make --dry-run "$@" &>/dev/null; then command make "$@"; return; fi
    printf '%s\\n' "$@" >>"$TARGETS"
}
sudo() { [ "$1" = make ] && "$@"; }
"""


class Command(NamedTuple):
    position: int  # In the text of its page.
    text: str
    fails: bool = False


def block_commands(language, body, position):
    """In a console block, a command fails if the output that is shown has an error."""
    line = r"(?:.*\\\n)*.*"
    if language == "console":
        for match in re.finditer(rf"^\$ ({line})((?:\n(?!\$ ).*)*)", body, re.MULTILINE):
            yield Command(position + match.start(), match[1], "error: " in match[2])
    elif language == "sh" or (not language and re.match(r"(\w+=\S+ )*(irc|make|cc) ", body)):
        for match in re.finditer(rf"^(?=[^#\s]){line}", body, re.MULTILINE):
            yield Command(position + match.start(), match[0])


def page_commands(text, available):
    for fence in FENCE.finditer(text):
        language, body = fence[1], fence[3]
        marks = dict(word.split("=") for word in fence[2].split())
        need = marks.pop("needs", None)
        if "file" in marks:
            yield Command(fence.start(), f"printf %s {shlex.quote(body)} >{marks.pop('file')}")
        if marks or need not in [None, *NEEDS]:
            sys.exit(f"a block has the unknown mark '{fence[2].strip()}'")
        if not need or need in available:
            yield from block_commands(language, body, fence.start(3))
    prose = FENCE.sub(lambda fence: " " * len(fence[0]), text)
    for span in INLINE.finditer(prose):
        yield Command(span.start(), span[1].replace("\n", " "))


def runnable_commands(text, available):
    for command in sorted(page_commands(text, available)):
        if re.search(r"cuda(?!-sim)|nvptx|ptxas|nvcc", command.text) and "cuda" not in available:
            return  # Later commands may read its outputs.
        if not re.match(r"(\w+=\S+ )*build/tests/", command.text):
            yield command


def run_page(name, text, available, samples, targets):
    """Returns the number of commands, or None if one went wrong."""
    commands = list(runnable_commands(text, available))
    script = PRELUDE
    for position, command, fails in commands:
        line = text.count("\n", 0, position) + 1
        outcome = "should fail" if fails else "failed"
        message = shlex.quote(f"{name}:{line}: error: this {outcome}: {command}")
        test = "-ne" if fails else "-eq"
        script += f"{command}\n[ $? {test} 0 ] || {{ echo {message} >&2; exit 1; }}\n"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(samples, folder, symlinks=True, dirs_exist_ok=True)
        environment = os.environ | {"TARGETS": str(targets), "TMPDIR": folder}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=environment, stderr=subprocess.PIPE, **streams
        )
    if done.returncode:
        print(*done.stderr.decode(errors="replace").splitlines()[-10:], sep="\n")
    return None if done.returncode else len(commands)


def markdown_pages():
    for path in sorted({*ROOT.glob("*.md"), *ROOT.glob("*/*.md"), *ROOT.glob("*/*/*.md")}):
        if not path.relative_to(ROOT).parts[0].startswith(("build", ".")):
            yield str(path.relative_to(ROOT)), path.read_text()


def help_pages():
    for command in re.findall(r"^  (\w+) ", subprocess.getoutput("irc --help"), re.MULTILINE):
        description = subprocess.getoutput(f"irc {command} --help").split("\nOptions:")[0]
        examples = re.findall(r"^  (.*\n)", description, re.MULTILINE)
        yield f"irc {command} --help", f"```sh\n{''.join(examples)}```"


def make_samples(folder):
    shutil.copytree(SAMPLES, folder)
    for path in ROOT.iterdir():
        if path.is_dir() and not path.name.startswith(("build", ".")):
            (folder / path.name).symlink_to(path)
    writer = ROOT / "testdata" / "commands" / "inputs" / "tensors.py"
    for name, tensor in TENSORS.items():
        subprocess.run([sys.executable, writer, folder / name, tensor], check=True)


def make_model(folder):
    """The samples' model.ir as an ONNX file."""
    sys.path.append(str(ROOT / "testdata" / "onnx" / "inputs"))
    from models import constant, f32, graph, node, symbolic, write

    x, weight = symbolic(f32([]), "batch", 64), constant(f32([0.5] * 48 * 64, [48, 64]))
    nodes = [node("Gemm", "x weight", "product", transB=1), node("Relu", "product", "y")]
    write(folder / "model.onnx", graph(nodes, {"x": x, "weight": weight}, ["y"]))


def hasten_irc(folder):
    (folder / "irc").write_text(HASTY_IRC)
    (folder / "irc").chmod(0o755)
    os.environ.update(REAL_IRC=shutil.which("irc"), PATH=f"{folder}:{os.environ['PATH']}")


def make_knows(words):
    targets = sorted({word for word in words if re.fullmatch(r"\w[^=]*", word)})
    command = ["make", "--dry-run", "MAKE=:", *targets]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--needing", choices=NEEDS, help="run the pages that have such blocks")
    need = parser.parse_args().needing
    os.environ.update(MAKEFLAGS="", PYTHONDONTWRITEBYTECODE="1")
    available = {need, "cuda" if shutil.which("ptxas") else None}
    pages = [*markdown_pages(), *help_pages()]
    pages = [(name, text) for name, text in pages if not need or f" needs={need}\n" in text]
    with tempfile.TemporaryDirectory() as folder:
        samples, targets = Path(folder) / "samples", Path(folder) / "targets"
        make_samples(samples)
        make_model(samples)
        hasten_irc(Path(folder))
        targets.touch()
        counts = [run_page(name, text, available, samples, targets) for name, text in pages]
        if not make_knows(targets.read_text().split("\n")) or None in counts or not sum(counts):
            return 1
    print(f"{sum(counts)} commands on {len(pages)} pages passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
