"""Image pipelines, in TensorIR and in Halide."""
