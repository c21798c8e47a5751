"""Prints a module of 200 bindings, one of which subtracts."""

import random

random.seed(1)
print('@R.function\ndef main(v0: R.Tensor((4,), "float32")):\n    with R.dataflow():')
for index in range(1, 201):
    last, earlier = f"v{index - 1}", f"v{random.randrange(max(index - 5, 0), index)}"
    choices = [f"R.add({last}, {earlier})", f"R.tanh({last})", f"R.sin({last})"]
    value = f"R.subtract({last}, v0)" if index == 137 else random.choice(choices)
    print(f"        v{index} = {value}")
print("        R.output(v200)\n    return v200")
