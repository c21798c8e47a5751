/* Stores a table once if one kernel looks rows up in it and another multiplies by it, as a language
 * model with tied embeddings does. The product would pack a copy of its own, so the table is put in
 * that order first, and both kernels read it there:
 *     rows = take(table, ids); scores = matmul(x, table)
 *     =>    strips = pack(table); rows = take(strips, ids); scores = matmul(x, strips) */
#include "ir/traversal/walk.h"
#include "passes/graph/kernel_call.h"
#include "passes/graph/rewriter.h"
#include "passes/plan/plan.h"
#include "passes/plan/strips.h"

typedef struct {
    int column_dimension;
    int64_t width, members;
    const IrNode *strips; /* The variable, once it is bound. */
} Table;

/* A call, as stages in the caller's symbols. */
typedef struct {
    KernelBinding bound;
    IrList parameters;
    Arith *arith;
    Pipeline pipeline;
} Call;

static bool read_call(GraphRewriter *rewriter, const IrBinding *binding, Call *out) {
    IrContext *ctx = rewriter->ctx;
    const IrModule *module = rewriter->pass->module;
    if (!kernel_bind_call(ctx, module, binding->value, &out->bound) ||
        !graph_is_movable(ctx, module, &rewriter->overwritten, binding))
        return false;
    const IrPrimFunc *kernel = kernel_instantiate(ctx, &out->bound);
    out->parameters = kernel->parameters;
    out->arith = arith_create(ctx);
    arith_enter(out->arith, &kernel->node);
    return pipeline_read(ctx, out->arith, kernel, &out->pipeline);
}

static const IrNode *argument_for(const Call *call, const IrBuffer *buffer) {
    int position = ir_list_find(call->parameters, &buffer->node);
    return position < 0 ? NULL : call->bound.operands.items[position];
}

static bool takes_any(const IrBinding *binding, const Map *tensors) {
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    IR_EACH (IrNode, argument, call ? call->arguments : IR_EMPTY)
        if (map_has(tensors, argument))
            return true;
    return false;
}

/* The set of matrices that several calls take. */
static Map find_shared_matrices(GraphRewriter *rewriter) {
    IrContext *ctx = rewriter->ctx;
    Map seen = {0}, shared = {0};
    IR_EACH (IrBinding, binding, rewriter->function->body->bindings)
        IR_EACH (IrNode, operand, graph_operands(ctx, binding->value))
            if (ir_is_tensor(operand) && operand->type->rank == 2 &&
                graph_element_count(operand->type) > 0 && !map_add(ctx->arena, &seen, operand))
                map_add(ctx->arena, &shared, operand);
    return shared;
}

static Map find_looked_up(GraphRewriter *rewriter, const Map *shared) {
    IrContext *ctx = rewriter->ctx;
    Map tables = {0};
    Call call;
    IR_EACH (IrBinding, binding, rewriter->function->body->bindings)
        if (takes_any(binding, shared) && read_call(rewriter, binding, &call))
            VECTOR_EACH (const Stage, stage, call.pipeline.stages)
                IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
                    if (map_has(shared, argument_for(&call, load->buffer)) &&
                        !ir_is_pure(load->indices.items[0]))
                        map_add(ctx->arena, &tables, argument_for(&call, load->buffer));
    return tables;
}

/* Notes the order in which the stage, if it is a product, would pack each of the tables. */
static void note_product(GraphRewriter *rewriter, const Call *call, Stage stage,
                         const Map *tables) {
    IrContext *ctx = rewriter->ctx;
    Map weights = {0};
    IR_EACH (IrLoad, load, stage_loads(ctx, &stage, NULL))
        if (map_has(tables, argument_for(call, load->buffer)))
            map_add(ctx->arena, &weights, load->buffer);
    Scheduler scheduler = plan_scheduler(rewriter->pass, call->arith);
    scheduler.weights = &weights;
    Group group = plan_stage(&scheduler, stage);
    bool has_integers = group.method == METHOD_INTEGER_TILES;
    if (!has_integers && group.method != METHOD_TILES)
        return;
    const Contraction *product = has_integers ? &group.integers.contraction : &group.contraction;
    IR_EACH (IrLoad, load, operand_sure_loads(ctx, product->right)) {
        bool is_level =
            has_integers && ir_contains(ctx, group.integers.product.right.level, &load->node);
        Table table = {stage_position(load->indices, axes_last(product->columns)),
                       strip_width(scheduler.target, ir_dtype(stage.total)),
                       is_level ? strip_members(group.integers.right_dtype) : 1};
        if (map_has(&weights, load->buffer) && table.column_dimension >= 0 &&
            (!is_level || group.integers.product.right.level == &load->node))
            map_put(ctx->arena, rewriter->state, argument_for(call, load->buffer),
                    arena_copy(ctx->arena, &table, sizeof table));
    }
}

static void find_tables(GraphRewriter *rewriter) {
    *(Map *)rewriter->state = (Map){0};
    Map shared = find_shared_matrices(rewriter), tables = find_looked_up(rewriter, &shared);
    Call call;
    IR_EACH (IrBinding, binding, rewriter->function->body->bindings)
        if (takes_any(binding, &tables) && read_call(rewriter, binding, &call))
            VECTOR_EACH (const Stage, stage, call.pipeline.stages)
                note_product(rewriter, &call, *stage, &tables);
}

static Storage in_strips(IrContext *ctx, const Table *table, const IrBuffer *whole) {
    Storage storage = storage_of(ctx, whole);
    const IrNode *width = ir_int64(ctx, table->width), *members = ir_int64(ctx, table->members),
                 *column = storage.coordinates.items[table->column_dimension],
                 *term = storage.coordinates.items[!table->column_dimension];
    IrList shape =
        IR_LIST(ctx, ir_ceil_div(ctx, whole->shape.items[table->column_dimension], width),
                ir_ceil_div(ctx, whole->shape.items[!table->column_dimension], members),
                ir_mul(ctx, width, members));
    storage.buffer = ir_buffer(ctx, "strips", whole->dtype, shape, NULL);
    storage.indices =
        IR_LIST(ctx, ir_floor_div(ctx, column, width), ir_floor_div(ctx, term, members),
                ir_add(ctx, ir_mul(ctx, ir_floor_mod(ctx, column, width), members),
                       ir_floor_mod(ctx, term, members)));
    return storage;
}

static const IrNode *emit_strips(GraphRewriter *rewriter, const Table *table,
                                 const IrNode *tensor) {
    IrContext *ctx = rewriter->ctx;
    Arith *arith = arith_create(ctx);
    const IrBuffer *whole = ir_buffer(ctx, "table", ir_dtype(tensor), tensor->type->shape, NULL);
    Stage copy = stage_over(ctx, arith, "strips", in_strips(ctx, table, whole).buffer);
    StripPlace origin = strip_origin(ctx, copy.indices.items[0], copy.indices.items[2],
                                     table->width, table->members);
    const IrNode *indices[2], *is_inside = NULL;
    indices[table->column_dimension] = origin.column;
    indices[!table->column_dimension] =
        ir_add(ctx, ir_mul_int(ctx, copy.indices.items[1], table->members), origin.member);
    for (int i = 0; i < 2; i++)
        is_inside = ir_and(ctx, is_inside, ir_lt(ctx, indices[i], whole->shape.items[i]));
    copy.value = ir_if_then_else(ctx, arith_simplify(arith, is_inside),
                                 ir_load(ctx, whole, ir_list(ctx, indices, 2)),
                                 ir_int(ctx, whole->dtype, 0));
    return graph_emit(rewriter, "strips",
                      ir_call_new_kernel(rewriter->builder.module, "strips", IR_LIST(ctx, tensor),
                                         IR_LIST(ctx, &whole->node),
                                         IR_LIST(ctx, &copy.output->node), stage_write(ctx, &copy),
                                         ir_tensor_type(ctx, whole->dtype, copy.output->shape)));
}

static const IrNode *read_strips(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Call call;
    if (!takes_any(binding, rewriter->state) || !read_call(rewriter, binding, &call))
        return NULL;
    IrVector arguments = {0}, inputs = {0}, outputs = {0};
    bool has_changed = false;
    for (int i = 0; i < call.parameters.count; i++) {
        const IrNode *operand = call.bound.operands.items[i];
        const IrBuffer *buffer = ir_as_buffer(call.parameters.items[i]);
        Table *table = map_get(rewriter->state, operand);
        if (buffer && table && graph_is_known_ahead(rewriter, operand)) {
            Storage storage = in_strips(ctx, table, buffer);
            VECTOR_EACH (Stage, stage, call.pipeline.stages)
                stage_relocate(ctx, stage, storage);
            operand = table->strips =
                table->strips ? table->strips : emit_strips(rewriter, table, operand);
            buffer = storage.buffer;
            has_changed = true;
        }
        if (buffer)
            ir_push(ctx, ir_as_type(operand) ? &outputs : &inputs, &buffer->node);
        if (buffer && !ir_as_type(operand))
            ir_push(ctx, &arguments, operand);
    }
    if (!has_changed)
        return NULL;
    return ir_call_new_kernel(rewriter->builder.module, call.bound.kernel->name,
                              ir_finish(arguments), ir_finish(inputs), ir_finish(outputs),
                              pipeline_write(ctx, &call.pipeline), binding->value->type);
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    const IrModule *shared = graph_rewrite(
        pass, module,
        (GraphRules){.rule = read_strips, .prepare = find_tables, .state = &(Map){0}});
    IrModuleEditor editor = ir_edit_module(pass->ctx, shared);
    if (shared->functions.count != module->functions.count)
        ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

const PassInfo pass_share_tables = {
    .name = "ShareTables",
    .summary = "Stores a table that is both looked up and multiplied once, in the product's order.",
    .on_module = run,
};
