"""Takes the pretrained models of examples/export.py to C programs, and compares those with PyTorch.

Usage: pretrained.py IRC FOLDER
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
from export import Classifier, Embedder  # noqa: E402

TOLERANCE = 1e-4  # Of the largest element.
SENTENCES = [
    "",
    "Hello, world.",
    "A compiler turns text into code for a machine. " * 3,
    "la " * 510,
]


def build(irc, folder, model, program):
    folder.mkdir(parents=True, exist_ok=True)
    for command in (
        [sys.executable, EXAMPLES / "export.py", model],
        [irc, "compile", "model.ir", "--params", "weights.safetensors"],
        ["cc", "-Wall", "-Werror", "-I.", EXAMPLES / program, "model.o", "-fopenmp", "-lm"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder / "a.out"


def numbers(program, arguments, given=b""):
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True)
    return np.array(done.stdout.split(), dtype=np.float64)


def matches(name, actual, expected):
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"{name}: differs from PyTorch by {error:.1e} of the largest element")
    return error <= TOLERANCE


def check_resnet18(program):
    rows, columns = np.mgrid[:224, :224]
    rings = 127 + 127 * np.sin(np.hypot(rows - 90, columns - 130)[..., None] / [3, 5, 8])
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3))
    model = Classifier().eval()
    for name, image in {"rings": rings.astype(np.uint8), "noise": noise.astype(np.uint8)}.items():
        ranked = numbers(program, [1000], b"P6\n224 224\n255\n" + image.tobytes()).reshape(-1, 2)
        logits = ranked[ranked[:, 0].argsort(), 1]
        yield matches(f"ResNet-18, {name}", logits, model(torch.from_numpy(image)[None])[0].numpy())


def check_minilm(program):
    model, tokenizer = Embedder().eval(), AutoTokenizer.from_pretrained(Embedder.NAME)
    for sentence in SENTENCES:
        tokens = tokenizer(sentence)["input_ids"]
        expected = model(torch.tensor([tokens]))[0].numpy()
        yield matches(f"MiniLM, {len(tokens)} tokens", numbers(program, tokens), expected)


@torch.no_grad()
def main(irc, folder):
    passed = [
        *check_resnet18(build(irc, folder / "resnet18", "resnet18", "classify.c")),
        *check_minilm(build(irc, folder / "minilm", "minilm", "embed.c")),
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).resolve() for argument in sys.argv[1:])))
