#include "ir/types/signature.h"

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/intrinsics/gpu.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"

/* Finds the memory that a function may write, through views, pointers and calls. The answer is the
 * same before and after lowering. */
typedef struct {
    IrContext *ctx;
    const IrModule *module;
    Map *by_callee; /* A function to its `written`, so that each is walked once. */
    Map *written;   /* The set of pointer variables. */
    Map sources;    /* A pointer variable to the expression that it was made from. */
    bool is_in_graph;
} WriteFinder;

static const Map *written_pointers(WriteFinder finder, const IrNode *function);

static IrList parameters_of(const IrNode *function) {
    return ir_as_prim_func(function) ? ir_as_prim_func(function)->parameters
                                     : ir_as_function(function)->parameters;
}

/* Marks whatever `value` may point into. */
static void mark_written(WriteFinder *finder, const IrNode *value) {
    const IrIntrinsic *intrinsic = ir_as_intrinsic(value);
    const IrSelect *select = ir_as_select(value);
    if (intrinsic && intrinsic->intrinsic == IR_INTRINSIC_ADDRESS_OF) {
        const IrLoad *element = ir_as_load(intrinsic->arguments.items[0]);
        mark_written(finder, element ? IR_NODE(element->buffer) : NULL);
    } else if (intrinsic) {
        IR_EACH (IrNode, argument, intrinsic->arguments)
            mark_written(finder, argument);
    } else if (select && dtype_is_handle(ir_dtype(value))) {
        mark_written(finder, select->if_true);
        mark_written(finder, select->if_false);
    } else if (ir_as_call(value) || ir_as_tuple(value)) {
        IR_EACH (IrNode, part,
                 ir_as_call(value) ? ir_as_call(value)->arguments : ir_as_tuple(value)->fields)
            mark_written(finder, part);
    } else if (ir_as_field(value)) {
        mark_written(finder, ir_as_field(value)->tuple);
    } else if (ir_as_buffer(value)) {
        mark_written(finder, ir_identity_of(value));
    } else if (ir_as_var(value) && map_add(finder->ctx->arena, finder->written, value)) {
        mark_written(finder, map_get(&finder->sources, value));
    }
}

static void mark_call(WriteFinder *finder, const IrCall *call) {
    const IrGlobal *global = ir_as_global(call->callee);
    const IrNode *callee =
        global ? ir_find_function(finder->ctx, finder->module, global->name) : NULL;
    const Map *written = ir_as_prim_func(callee) || ir_as_function(callee)
                             ? written_pointers(*finder, callee)
                             : NULL;
    /* An external function of a graph gets tensors, and is taken to respect its arguments. */
    if (!written && finder->is_in_graph)
        return;
    for (int i = 0; i < call->arguments.count; i++)
        if (!written || i >= parameters_of(callee).count ||
            map_has(written, ir_identity_of(parameters_of(callee).items[i])))
            mark_written(finder, call->arguments.items[i]);
}

/* Making a pointer writes nothing: its user may. A matrix is loaded into fragments alone. */
static bool may_write(const IrIntrinsic *call) {
    IrGpuOperation operation = ir_gpu_operation(&call->node);
    if (operation == IR_GPU_POINTER || operation == IR_GPU_LOAD_MATRIX)
        return false;
    return call->intrinsic == IR_INTRINSIC_CALL_EXTERN || call->intrinsic == IR_INTRINSIC_OTHER;
}

static IrWalkStep find_writes(const IrNode *node, void *state) {
    WriteFinder *finder = state;
    const IrMatch *match = ir_as_match(node);
    const IrLet *let = ir_as_let(node);
    const IrIntrinsic *intrinsic = ir_as_intrinsic(node);
    if (match)
        map_put(finder->ctx->arena, &finder->sources, match->buffer->data, match->source->buffer);
    else if (let && dtype_is_handle(ir_dtype(IR_NODE(let->var))))
        map_put(finder->ctx->arena, &finder->sources, let->var, let->value);
    else if (ir_as_binding(node) && ir_as_binding(node)->var->node.type->type_kind != IR_TYPE_SHAPE)
        map_put(finder->ctx->arena, &finder->sources, ir_as_binding(node)->var,
                ir_as_binding(node)->value);
    else if (ir_as_store(node))
        mark_written(finder, IR_NODE(ir_as_store(node)->buffer));
    else if (ir_as_call(node))
        mark_call(finder, ir_as_call(node));
    else if (intrinsic && may_write(intrinsic))
        mark_written(finder, node);
    return IR_WALK_ENTER;
}

static const Map *written_pointers(WriteFinder finder, const IrNode *function) {
    finder.written = map_get(finder.by_callee, function);
    if (finder.written)
        return finder.written;
    finder.written = ARENA_NEW(finder.ctx->arena, Map);
    finder.sources = (Map){0};
    finder.is_in_graph = ir_as_function(function);
    map_put(finder.ctx->arena, finder.by_callee, function, finder.written);
    /* A recursive call may pass on a pointer that is only later found to be written. */
    for (int known = -1; known != finder.written->count;) {
        known = finder.written->count;
        ir_walk(finder.ctx, function, find_writes, &finder);
    }
    return finder.written;
}

static IrEntryPoint kernel_entry_point(IrContext *ctx, const IrModule *module,
                                       const IrPrimFunc *function) {
    Map by_callee = {0};
    const Map *written = written_pointers(
        (WriteFinder){.ctx = ctx, .module = module, .by_callee = &by_callee}, &function->node);
    IrEntryPoint entry = {.function = &function->node};
    IrVector types = {0};
    IR_EACH (IrNode, parameter, function->parameters) {
        const IrBuffer *buffer = ir_as_buffer(parameter);
        IrSlot slot = {.name = ir_name(parameter),
                       .alias = buffer ? buffer->handle_name : NULL,
                       .type = ir_parameter_type(ctx, parameter),
                       .is_written = buffer && map_has(written, buffer->data)};
        VECTOR_PUSH(ctx->arena, &entry.inputs, slot);
        ir_push(ctx, &types, IR_NODE(slot.type));
    }
    entry.input_types = ir_finish(types);
    DType result = function->result ? function->result->dtype : DTYPE_VOID;
    if (!dtype_is_void(result) && !dtype_is_handle(result))
        VECTOR_PUSH(ctx->arena, &entry.results,
                    (IrSlot){.name = ir_intern(ctx, "result"), .type = function->result});
    return entry;
}

static void flatten(IrContext *ctx, const char *name, const IrType *type, IrSlots *slots) {
    if (type->type_kind != IR_TYPE_TUPLE) {
        VECTOR_PUSH(ctx->arena, slots, (IrSlot){.name = ir_intern(ctx, name), .type = type});
        return;
    }
    for (int i = 0; i < type->fields.count; i++)
        flatten(ctx, arena_format(ctx->arena, "%s.%d", name, i), ir_as_type(type->fields.items[i]),
                slots);
}

static IrList flatten_parameters(IrContext *ctx, IrList parameters, IrSlots *slots) {
    IR_EACH (IrNode, parameter, parameters)
        flatten(ctx, ir_name(parameter), parameter->type, slots);
    return ir_types_of(ctx, parameters);
}

void ir_mark_updated_inputs(IrContext *ctx, IrEntryPoint *entry) {
    const Map *written =
        written_pointers((WriteFinder){.ctx = ctx, .module = entry->module, .by_callee = &(Map){0}},
                         entry->function);
    IR_EACH (IrNode, parameter, parameters_of(entry->function)) {
        IrSlots parts = {0};
        if (ir_as_function(entry->function) && map_has(written, parameter))
            flatten(ctx, ir_name(parameter), parameter->type, &parts);
        VECTOR_EACH (const IrSlot, part, parts)
            VECTOR_EACH (IrSlot, input, entry->inputs)
                input->is_written |=
                    input->name == part->name && input->type->type_kind == IR_TYPE_TENSOR;
    }
}

/* The transform that `function` names, or NULL. */
static const IrFunction *find_transform(IrContext *ctx, const IrModule *module,
                                        const IrFunction *function) {
    const char *name = ir_string_attribute(function->attributes, IR_KEY_TRANSFORM);
    if (!name)
        return NULL;
    const IrFunction *transform = ir_as_function(ir_find_function(ctx, module, name));
    if (!transform || transform->parameters.count != 1 ||
        transform->parameters.items[0]->type->type_kind != IR_TYPE_TUPLE)
        ir_fail(ctx, function->node.span,
                "'%s' must be a Relax function that takes one tuple, the weights of '%s'", name,
                function->name);
    return transform;
}

static void flatten_original_weights(IrContext *ctx, IrEntryPoint *entry) {
    const IrNode *tuple = entry->transform->parameters.items[0];
    IrList names = ir_list_attribute(ir_function_attributes(entry->function), IR_KEY_WEIGHT_NAMES);
    entry->weight_types = tuple->type->fields;
    for (int i = 0; i < entry->weight_types.count; i++) {
        const IrString *name = i < names.count ? ir_as_string(names.items[i]) : NULL;
        flatten(ctx, name ? name->text : arena_format(ctx->arena, "%s.%d", ir_name(tuple), i),
                ir_as_type(entry->weight_types.items[i]), &entry->weights);
    }
}

static void add_aliases(IrEntryPoint *entry, IrList attributes) {
    const IrDictionary *inputs = ir_as_dictionary(ir_attribute(attributes, IR_KEY_INPUT_NAMES));
    VECTOR_EACH (IrSlot, slot, entry->inputs)
        slot->alias = inputs ? ir_string_attribute(inputs->entries, slot->name) : NULL;
    IrList outputs = ir_list_attribute(attributes, IR_KEY_OUTPUT_NAMES);
    for (int i = 0; outputs.count == entry->results.count && i < outputs.count; i++)
        entry->results.items[i].alias =
            ir_as_string(outputs.items[i]) ? ir_as_string(outputs.items[i])->text : NULL;
}

static IrStateDimension find_dimension(IrSlots inputs, const IrNode *extent) {
    for (int input = 0; !ir_as_int(extent) && input < inputs.count; input++) {
        const IrType *type = inputs.items[input].type;
        int axis = ir_list_find(type->shape, extent);
        if (type->type_kind == IR_TYPE_TENSOR && axis >= 0)
            return (IrStateDimension){input, axis};
    }
    return (IrStateDimension){-1, .size = ir_int_or(extent, -1)};
}

/* The count of states, which the function's signature must have room for. */
static int count_states(IrContext *ctx, const IrFunction *function, int input_count) {
    int64_t count = ir_int_attribute(function->attributes, IR_KEY_STATE, 0);
    IrList results = function->result->fields;
    bool fits = count >= 0 && count <= input_count && count <= results.count;
    for (int i = 1; fits && i <= count; i++) {
        const IrType *type = function->parameters.items[input_count - i]->type;
        fits = type->type_kind == IR_TYPE_TENSOR && type->has_shape &&
               !dtype_is_void(type->dtype) &&
               ir_as_type(results.items[results.count - i])->type_kind == IR_TYPE_TENSOR;
    }
    if (!fits)
        ir_fail(ctx, function->node.span,
                "'" IR_KEY_STATE
                "' must count last inputs and last results that are tensors of known "
                "shape and dtype");
    return (int)count;
}

static void add_state(IrContext *ctx, IrEntryPoint *entry, const IrType *type) {
    IrStateDimension *dimensions = ARENA_ARRAY(ctx->arena, IrStateDimension, type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        dimensions[axis] = find_dimension(entry->inputs, type->shape.items[axis]);
    VECTOR_PUSH(ctx->arena, &entry->states, (IrState){type, dimensions});
}

const IrType *ir_entry_result_type(IrContext *ctx, const IrEntryPoint *entry) {
    const IrType *whole = ir_as_function(entry->function)->result;
    if (!entry->states.count)
        return whole;
    return ir_tuple_type(
        ctx, ir_list_slice(whole->fields, 0, whole->fields.count - entry->states.count));
}

bool ir_module_has_state(const IrModule *module) {
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function) && ir_is_entry_point(function) &&
            ir_int_attribute(ir_function_attributes(function), IR_KEY_STATE, 0))
            return true;
    return false;
}

static IrEntryPoint graph_entry_point(IrContext *ctx, const IrModule *module,
                                      const IrFunction *function) {
    IrList parameters = function->parameters;
    int64_t declared = ir_int_attribute(function->attributes, IR_KEY_NUM_INPUT, -1);
    IrEntryPoint entry = {.function = &function->node, .has_weights = declared >= 0};
    int input_count =
        declared >= 0 && declared < parameters.count ? (int)declared : parameters.count;
    int first_state = input_count - count_states(ctx, function, input_count);
    entry.input_types =
        flatten_parameters(ctx, ir_list_slice(parameters, 0, first_state), &entry.inputs);
    IR_EACH (IrNode, state, ir_list_slice(parameters, first_state, input_count))
        add_state(ctx, &entry, state->type);
    entry.transform = entry.has_weights ? find_transform(ctx, module, function) : NULL;
    if (entry.transform)
        flatten_original_weights(ctx, &entry);
    else
        entry.weight_types = flatten_parameters(
            ctx, ir_list_slice(parameters, input_count, parameters.count), &entry.weights);
    flatten(ctx, "out", ir_entry_result_type(ctx, &entry), &entry.results);
    for (int i = 0; i < entry.results.count; i++)
        entry.results.items[i].name = ir_intern(ctx, arena_format(ctx->arena, "out%d", i));
    add_aliases(&entry, function->attributes);
    return entry;
}

IrEntryPoint ir_entry_point(IrContext *ctx, const IrModule *module, const IrNode *function) {
    IR_ASSERT(ir_as_prim_func(function) || ir_as_function(function));
    IrEntryPoint entry = ir_as_prim_func(function)
                             ? kernel_entry_point(ctx, module, ir_as_prim_func(function))
                             : graph_entry_point(ctx, module, ir_as_function(function));
    entry.module = module;
    return entry;
}

IrSlots ir_entry_arguments(IrContext *ctx, const IrEntryPoint *entry) {
    IrSlots slots = {0};
    VECTOR_EACH (const IrSlot, slot, entry->inputs)
        VECTOR_PUSH(ctx->arena, &slots, *slot);
    VECTOR_EACH (const IrSlot, slot, entry->weights)
        VECTOR_PUSH(ctx->arena, &slots, *slot);
    return slots;
}

int ir_entry_result_count(const IrEntryPoint *entry) {
    int count = entry->results.count;
    VECTOR_EACH (const IrSlot, slot, entry->inputs)
        count += slot->is_written;
    return count;
}

bool ir_is_entry_point(const IrNode *function) {
    return (ir_as_function(function) || ir_as_prim_func(function)) &&
           !ir_function_is_private(function);
}

const char *ir_exported_name(const IrNode *function) {
    const char *symbol = ir_string_attribute(ir_function_attributes(function), "global_symbol");
    return symbol ? symbol : ir_name(function);
}
