/* Every table of operators under parser/onnx/ops/. Define FAMILY(name) and include. */
FAMILY(elementwise)
FAMILY(activation)
FAMILY(create)
FAMILY(shape)
FAMILY(slice)
FAMILY(algebra)
