/* Every kind of node, and its fields. Each list generates a struct and the table behind walking,
 * rewriting, hashing and comparing. Fields stand in the order of their evaluation.
 *
 *   CHILD(Type, name)   a node, or NULL where the comment allows it
 *   LIST(name)          a list of nodes
 *   BINDS(Type, name)   a variable or buffer that this node defines
 *   BINDS_LIST(name)    a list of them
 *   DATA(Type, name)    plain data, compared bit by bit
 *   TEXT(name)          a string that is part of the meaning; interned by the constructor
 *   HINT(name)          the same, but ignored by structural equality
 *   CACHE(Type, name)   derived by the constructor */
#ifndef IRC_IR_FIELDS_H
#define IRC_IR_FIELDS_H

// clang-format off

/* X(KIND, Struct, function suffix, traits). INTERNED nodes are unique by content and have no span.
 * TYPED nodes are given their type by their maker; all others derive it, or have none. */
#define IR_NODE_KINDS(X) \
    /* Types and attribute values. */ \
    X(TYPE, IrType, type, IR_INTERNED) \
    X(NONE, IrNone, none, IR_INTERNED) \
    X(STRING, IrString, string, IR_INTERNED) \
    X(ARRAY, IrArray, array, IR_INTERNED) \
    X(ENTRY, IrEntry, entry, IR_INTERNED) \
    X(DICTIONARY, IrDictionary, dictionary, IR_INTERNED) \
    X(FORM, IrForm, form, IR_INTERNED) \
    X(LAMBDA, IrLambda, lambda, 0) \
    /* Scalar and vector expressions, which are also Relax values. */ \
    X(VAR, IrVar, var, IR_TYPED) \
    X(INT, IrInt, int, IR_INTERNED | IR_TYPED) \
    X(FLOAT, IrFloat, float, IR_INTERNED | IR_TYPED) \
    X(BINARY, IrBinary, binary, IR_INTERNED) \
    X(NOT, IrNot, not, IR_INTERNED) \
    X(CAST, IrCast, cast, IR_INTERNED | IR_TYPED) \
    X(SELECT, IrSelect, select, IR_INTERNED) \
    X(RAMP, IrRamp, ramp, IR_INTERNED) \
    X(BROADCAST, IrBroadcast, broadcast, IR_INTERNED) \
    X(SHUFFLE, IrShuffle, shuffle, IR_INTERNED) \
    X(LOAD, IrLoad, load, IR_INTERNED) \
    X(INTRINSIC, IrIntrinsic, intrinsic, IR_INTERNED | IR_TYPED) \
    /* The parts of statements. */ \
    X(BUFFER, IrBuffer, buffer, 0) \
    X(RANGE, IrRange, range, IR_INTERNED) \
    X(REGION, IrRegion, region, IR_INTERNED) \
    X(AXIS, IrAxis, axis, 0) \
    X(MATCH, IrMatch, match, 0) \
    /* TensorIR statements. */ \
    X(STORE, IrStore, store, 0) \
    X(EVALUATE, IrEvaluate, evaluate, 0) \
    X(SEQUENCE, IrSequence, sequence, 0) \
    X(FOR, IrFor, for, 0) \
    X(WHILE, IrWhile, while, 0) \
    X(IF, IrIf, if, 0) \
    X(LET, IrLet, let, 0) \
    X(ALLOCATE, IrAllocate, allocate, 0) \
    X(DECLARE, IrDeclare, declare, 0) \
    X(ANNOTATE, IrAnnotate, annotate, 0) \
    X(ASSERT_STATEMENT, IrAssert, assert, 0) \
    X(JUMP, IrJump, jump, 0) \
    X(BLOCK, IrBlock, block, 0) \
    /* Relax. */ \
    X(GLOBAL, IrGlobal, global, IR_INTERNED) \
    X(CONSTANT, IrConstant, constant, 0) \
    X(SHAPE, IrShape, shape, IR_INTERNED) \
    X(TUPLE, IrTuple, tuple, IR_INTERNED) \
    X(FIELD, IrField, field, IR_INTERNED) \
    X(CALL, IrCall, call, IR_TYPED) \
    X(KERNEL_CALL, IrKernelCall, kernel_call, IR_TYPED) \
    X(BRANCH, IrBranch, branch, IR_TYPED) \
    X(BINDING, IrBinding, binding, 0) \
    X(SCOPE, IrScope, scope, 0) \
    /* Functions and modules. */ \
    X(FUNCTION, IrFunction, function, 0) \
    X(PRIM_FUNC, IrPrimFunc, prim_func, 0) \
    X(EXTERN, IrExtern, extern, 0) \
    X(MODULE, IrModule, module, 0)

/* See ir/types/type.h. `shape` is meaningful only with `has_shape`; an unknown rank is -1.
 * `device` is a tensor's virtual device or a pointer's scope, as written, or NULL. */
#define IR_TYPE_FIELDS(F) \
    F##DATA(IrTypeKind, type_kind) F##DATA(DType, dtype) F##DATA(int, rank) \
    F##DATA(bool, has_shape) F##LIST(shape) F##LIST(fields) F##CHILD(IrType, result) \
    F##CHILD(IrNode, value) F##DATA(bool, is_pure) F##TEXT(device)

/* Python's None, a string, a list, and a key with its value. A list of entries serves as the
 * attributes of a node. */
#define IR_NONE_FIELDS(F)
#define IR_STRING_FIELDS(F) F##TEXT(text)
#define IR_ARRAY_FIELDS(F) F##LIST(items)
#define IR_ENTRY_FIELDS(F) F##TEXT(key) F##CHILD(IrNode, value)
#define IR_DICTIONARY_FIELDS(F) F##LIST(entries)
/* A value that is kept as it was written: T.target({...}), I.vdevice(...), T.comm_reducer(...). */
#define IR_FORM_FIELDS(F) F##TEXT(name) F##LIST(arguments) F##LIST(keywords)
#define IR_LAMBDA_FIELDS(F) F##BINDS_LIST(parameters) F##CHILD(IrNode, body)

/* A variable of either level. A symbolic dimension has no defining node: it is bound where it
 * first stands alone in the type of a parameter, of a match_cast or of a matched buffer. */
#define IR_VAR_FIELDS(F) F##HINT(name)
/* An integer or a bool, wrapped to its type. */
#define IR_INT_FIELDS(F) F##DATA(int64_t, value)
/* Rounded to its type. */
#define IR_FLOAT_FIELDS(F) F##DATA(double, value)
/* Both sides have one dtype. */
#define IR_BINARY_FIELDS(F) F##DATA(IrOperator, op) F##CHILD(IrNode, left) F##CHILD(IrNode, right)
#define IR_NOT_FIELDS(F) F##CHILD(IrNode, value)
#define IR_CAST_FIELDS(F) F##CHILD(IrNode, value)
/* T.if_then_else when lazy, which evaluates only the chosen arm (lane by lane); else T.Select. */
#define IR_SELECT_FIELDS(F) \
    F##CHILD(IrNode, condition) F##CHILD(IrNode, if_true) F##CHILD(IrNode, if_false) \
    F##DATA(bool, is_lazy)
#define IR_RAMP_FIELDS(F) F##CHILD(IrNode, base) F##CHILD(IrNode, stride) F##DATA(int, lanes)
#define IR_BROADCAST_FIELDS(F) F##CHILD(IrNode, value) F##DATA(int, lanes)
/* Picks lanes, by literal indices, from the concatenated vectors. */
#define IR_SHUFFLE_FIELDS(F) F##LIST(vectors) F##LIST(indices)
/* Only the last index may be a vector. Lanes that a `mask` (or NULL) turns off are not accessed,
 * and load as zero: A.vload([i], predicate=mask). */
#define IR_LOAD_FIELDS(F) F##CHILD(IrBuffer, buffer) F##LIST(indices) F##CHILD(IrNode, mask)
/* See ir/intrinsics/intrinsic.h. `name` is what follows "T.". */
#define IR_INTRINSIC_FIELDS(F) \
    F##DATA(IrIntrinsicKind, intrinsic) F##TEXT(name) F##LIST(arguments)

/* A view of the memory at the pointer `data`; buffers with one `data` alias. No `strides` means
 * compact, and a NULL `offset` zero; both count elements. `scope` is never NULL. `handle_name` is
 * the T.handle parameter that was matched to this buffer, or NULL. */
#define IR_BUFFER_FIELDS(F) \
    F##HINT(name) F##HINT(handle_name) F##DATA(DType, dtype) F##LIST(shape) F##LIST(strides) \
    F##CHILD(IrNode, offset) F##CHILD(IrVar, data) F##TEXT(scope) F##DATA(int, alignment) \
    F##DATA(int, offset_factor)
#define IR_RANGE_FIELDS(F) F##CHILD(IrNode, min) F##CHILD(IrNode, extent)
#define IR_REGION_FIELDS(F) F##CHILD(IrBuffer, buffer) F##LIST(ranges)
/* A block's variable, with its domain and its `value` in terms of the enclosing loops. */
#define IR_AXIS_FIELDS(F) \
    F##CHILD(IrNode, min) F##CHILD(IrNode, extent) F##CHILD(IrNode, value) F##BINDS(IrVar, var) \
    F##DATA(IrAxisKind, axis_kind)
/* T.match_buffer on a region: `buffer` aliases `source`, and defines its own `data`. */
#define IR_MATCH_FIELDS(F) F##CHILD(IrRegion, source) F##BINDS(IrBuffer, buffer)

#define IR_STORE_FIELDS(F) \
    F##CHILD(IrNode, value) F##CHILD(IrBuffer, buffer) F##LIST(indices) F##CHILD(IrNode, mask)
#define IR_EVALUATE_FIELDS(F) F##CHILD(IrNode, value)
/* An empty sequence is the statement that does nothing. */
#define IR_SEQUENCE_FIELDS(F) F##LIST(statements)
/* Runs over [min, min + extent), both evaluated once. `thread` is the tag of a bound loop. */
#define IR_FOR_FIELDS(F) \
    F##CHILD(IrNode, min) F##CHILD(IrNode, extent) F##BINDS(IrVar, var) F##CHILD(IrNode, body) \
    F##DATA(IrLoopKind, loop_kind) F##TEXT(thread) F##LIST(attributes)
#define IR_WHILE_FIELDS(F) F##CHILD(IrNode, condition) F##CHILD(IrNode, body)
/* `otherwise` may be NULL. */
#define IR_IF_FIELDS(F) F##CHILD(IrNode, condition) F##CHILD(IrNode, then) F##CHILD(IrNode, otherwise)
#define IR_LET_FIELDS(F) F##CHILD(IrNode, value) F##BINDS(IrVar, var) F##CHILD(IrNode, body)
/* Uninitialised memory for the length of `body`. Defines the buffer and its `data`. */
#define IR_ALLOCATE_FIELDS(F) F##BINDS(IrBuffer, buffer) F##CHILD(IrNode, body) F##LIST(attributes)
/* A new view of a `data` that is already in scope. */
#define IR_DECLARE_FIELDS(F) F##BINDS(IrBuffer, buffer) F##CHILD(IrNode, body)
/* T.attr(subject, key, value), which does not change what `body` computes. */
#define IR_ANNOTATE_FIELDS(F) \
    F##CHILD(IrNode, subject) F##TEXT(key) F##CHILD(IrNode, value) F##CHILD(IrNode, body)
#define IR_ASSERT_STATEMENT_FIELDS(F) F##CHILD(IrNode, condition) F##TEXT(message)
/* return (with a `value` or NULL), break or continue. */
#define IR_JUMP_FIELDS(F) F##DATA(IrJumpKind, jump_kind) F##CHILD(IrNode, value)
/* `predicate` (over the enclosing loops) and `init` may be NULL. `reads` and `writes` are the
 * regions that the user declared. They are never trusted, since analyses read the body, and the
 * rewriter drops them when the body changes. The root block of a function is left implicit: its
 * buffers are IrAllocate statements. */
#define IR_BLOCK_FIELDS(F) \
    F##TEXT(name) F##CHILD(IrNode, predicate) F##LIST(axes) F##BINDS_LIST(allocations) \
    F##LIST(matches) F##DATA(bool, has_regions) F##LIST(reads) F##LIST(writes) \
    F##LIST(attributes) F##CHILD(IrNode, init) F##CHILD(IrNode, body)

/* A function of the module. Its type is R.Object: look the function up to learn more. */
#define IR_GLOBAL_FIELDS(F) F##TEXT(name)
/* The data is NULL when the text was printed without its metadata. */
#define IR_CONSTANT_FIELDS(F) F##CACHE(const Tensor *, tensor)
#define IR_SHAPE_FIELDS(F) F##LIST(dimensions)
#define IR_TUPLE_FIELDS(F) F##LIST(fields)
#define IR_FIELD_FIELDS(F) F##CHILD(IrNode, tuple) F##DATA(int, index)
/* Calls the operator `op`, or else `callee`: a global, an extern or a closure. A PrimFunc called
 * this way, from either level, takes all its arguments and writes in place. */
#define IR_CALL_FIELDS(F) \
    F##CACHE(const OpInfo *, op) F##CHILD(IrNode, callee) F##LIST(arguments) F##LIST(attributes)
/* R.call_tir, whose type gives the outputs. The kernel receives `arguments` (tensors and scalars),
 * then the fresh outputs, then `trailing` (tir_vars). `inplace` is empty, or holds for each output
 * the index of the argument that it overwrites, or -1. */
#define IR_KERNEL_CALL_FIELDS(F) \
    F##CHILD(IrGlobal, kernel) F##LIST(arguments) F##LIST(trailing) F##LIST(inplace)
#define IR_BRANCH_FIELDS(F) \
    F##CHILD(IrNode, condition) F##CHILD(IrScope, then) F##CHILD(IrScope, otherwise)
/* With `is_cast`, R.match_cast to the variable's type. A run of bindings `in_dataflow` is one
 * R.dataflow block, whose outputs are the variables used after it. The variable is in scope in a
 * value that is a function, which can therefore call itself. */
#define IR_BINDING_FIELDS(F) \
    F##BINDS(IrVar, var) F##CHILD(IrNode, value) F##DATA(bool, is_cast) F##DATA(bool, in_dataflow)
/* In A-normal form: calls, field reads, branches and functions stand only as a binding's value. */
#define IR_SCOPE_FIELDS(F) F##LIST(bindings) F##CHILD(IrNode, result)

/* Attribute keys are held in the older spelling ("tir.noalias"). "global_symbol" is present only
 * where it differs from the name. */
#define IR_FUNCTION_FIELDS(F) \
    F##HINT(name) F##BINDS_LIST(parameters) F##CHILD(IrType, result) F##LIST(attributes) \
    F##CHILD(IrScope, body) F##DATA(bool, is_private) F##DATA(bool, is_pure)
/* Parameters are buffers and variables. `result` is NULL unless it returns a scalar. */
#define IR_PRIM_FUNC_FIELDS(F) \
    F##HINT(name) F##BINDS_LIST(parameters) F##CHILD(IrType, result) F##LIST(attributes) \
    F##CHILD(IrNode, body) F##DATA(bool, is_private)
/* R.ExternFunc(symbol). It has a name when it is a member of the module. */
#define IR_EXTERN_FIELDS(F) F##HINT(name) F##TEXT(symbol)
/* `name` is NULL when the text was one function outside any class. */
#define IR_MODULE_FIELDS(F) \
    F##HINT(name) F##LIST(attributes) F##LIST(global_infos) F##LIST(functions) \
    F##CACHE(IrSpelling, spelling) F##CACHE(const Map *, functions_by_name)

// clang-format on

#endif
