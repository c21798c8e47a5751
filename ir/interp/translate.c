/* Translates a PrimFunc to steps. Whatever opens a scope becomes a step that sets slots, followed
 * in the same sequence by its body. */
#include "ir/interp/program.h"

#include "ir/analysis/allreduce.h"
#include "ir/intrinsics/gpu.h"
#include "ir/types/relation.h"

static void append_statement(Translation *translation, Step *sequence, const IrNode *node);

static Step *new_step(Translation *translation, StepKind kind, const IrNode *node) {
    Step *step = ARENA_NEW(translation->machine->scratch, Step);
    *step = (Step){.kind = kind, .node = node, .span = translation->span};
    return translation->step = step;
}

static void inherit(Step *outer, const Step *inner) {
    if (!inner)
        return;
    outer->has_barrier |= inner->has_barrier;
    outer->has_exchange |= inner->has_exchange;
    outer->uses_shared |= inner->uses_shared;
    outer->holds_threads |= inner->holds_threads;
}

static void append(Translation *translation, Step *sequence, Step *step) {
    inherit(step, step->body);
    inherit(step, step->otherwise);
    inherit(sequence, step);
    VECTOR_PUSH(translation->machine->scratch, &sequence->steps, step);
}

/* A lone step needs no sequence, unless it allocates. */
static const Step *simplest(const Step *sequence) {
    bool is_lone = sequence->steps.count == 1 && sequence->steps.items[0]->kind != STEP_ALLOCATE;
    return is_lone ? sequence->steps.items[0] : sequence;
}

static const Step *translate_body(Translation *translation, const IrNode *body) {
    if (!body)
        return NULL;
    Step *sequence = new_step(translation, STEP_SEQUENCE, body);
    append_statement(translation, sequence, body);
    return simplest(sequence);
}

/* A variable that only renames another shares its slot. */
static void append_let(Translation *translation, Step *sequence, const IrVar *var,
                       const IrNode *value) {
    if (ir_as_var(value) && map_has(&translation->slots, value)) {
        map_put(translation->machine->scratch, &translation->slots, var,
                map_get(&translation->slots, value));
        return;
    }
    Step *step = new_step(translation, STEP_LET, value);
    step->value = interp_term(translation, value);
    step->slot = interp_define(translation, &var->node);
    append(translation, sequence, step);
}

static Step *append_view(Translation *translation, Step *sequence, StepKind kind,
                         const IrBuffer *buffer) {
    IrSpan outer = translation->span;
    translation->span = buffer->node.span.end ? buffer->node.span : outer;
    Step *step = new_step(translation, kind, &buffer->node);
    step->view =
        interp_finish_view(translation, interp_start_view(translation, buffer, kind == STEP_MATCH));
    translation->span = outer;
    step->uses_shared = ir_is_shared(buffer);
    append(translation, sequence, step);
    return step;
}

static const Term *translate_element(Translation *translation, const IrBuffer *buffer,
                                     IrList indices, const IrNode *mask) {
    IrLoad load = {.buffer = buffer, .indices = indices, .mask = mask};
    return interp_element(translation,
                          ir_as_load(ir_new_load(translation->machine->ctx, IR_NO_SPAN, load)));
}

/* Adds the symbols that the match binds to `bound`. */
static void append_match(Translation *translation, Step *sequence, const IrMatch *match,
                         IrVector *bound) {
    IrContext *ctx = translation->machine->ctx;
    IrVector starts = {0}, extents = {0};
    IR_EACH (IrRange, range, match->source->ranges) {
        ir_push(ctx, &starts, range->min);
        ir_push(ctx, &extents, range->extent);
    }
    if (match->buffer->shape.count > starts.count)
        ir_fail(ctx, translation->span, "'%s' has more dimensions than its region",
                match->buffer->name);
    IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, &match->buffer->node))
        if (!map_has(&translation->slots, symbol))
            ir_push(ctx, bound, symbol);
    Step *step = append_view(translation, sequence, STEP_MATCH, match->buffer);
    step->other = translate_element(translation, match->source->buffer, ir_finish(starts), NULL);
    step->extents = interp_terms(translation, ir_finish(extents));
}

/* The init runs where every reduce axis is at its start. The innermost is tested first. */
static void append_init(Translation *translation, Step *sequence, const IrBlock *block) {
    Step *guarded = new_step(translation, STEP_SEQUENCE, block->init);
    append_statement(translation, guarded, block->init);
    IR_EACH (IrAxis, axis, block->axes) {
        if (axis->axis_kind != IR_AXIS_REDUCE)
            continue;
        Step *test = new_step(translation, STEP_IF, &block->node);
        test->value =
            interp_term(translation, ir_eq(translation->machine->ctx, &axis->var->node, axis->min));
        test->body = guarded;
        inherit(test, guarded);
        guarded = test;
    }
    append(translation, sequence, guarded);
}

static void append_block(Translation *translation, Step *outer, const IrBlock *block) {
    Step *sequence = new_step(translation, STEP_SEQUENCE, &block->node);
    Step *guard = new_step(translation, STEP_IF, &block->node);
    guard->value = interp_term(translation, block->predicate);
    IR_EACH (IrAxis, axis, block->axes)
        append_let(translation, sequence, axis->var, axis->value);
    IR_EACH (IrBuffer, buffer, block->allocations)
        append_view(translation, sequence, STEP_ALLOCATE, buffer);
    IrVector bound = {0};
    IR_EACH (IrMatch, match, block->matches)
        append_match(translation, sequence, match, &bound);
    if (block->init)
        append_init(translation, sequence, block);
    append_statement(translation, sequence, block->body);
    IR_EACH (IrNode, symbol, bound)
        map_put(translation->machine->scratch, &translation->slots, symbol, NULL);
    guard->body = sequence;
    append(translation, outer, block->predicate ? guard : sequence);
}

/* Translates a statement that opens no scope for those after it. */
static Step *translate_step(Translation *translation, const IrNode *node) {
    Step *step = new_step(translation, STEP_EVALUATE, node);
    const IrStore *store = ir_as_store(node);
    const IrFor *loop = ir_as_for(node);
    if (store) {
        step->kind = STEP_STORE;
        step->value = interp_term(translation, store->value);
        step->other = translate_element(translation, store->buffer, store->indices, store->mask);
        step->slot = interp_new_slots(translation, step->other->lanes);
    } else if (loop) {
        step->kind = STEP_FOR;
        step->value = interp_term(translation, loop->min);
        step->other = interp_term(translation, loop->extent);
        step->slot = interp_define(translation, &loop->var->node);
        step->holds_threads = interp_thread_axis(step) >= 0;
        step->body = translate_body(translation, loop->body);
        step->dot_depth = interp_dot_depth(step);
    } else if (ir_as_while(node)) {
        step->kind = STEP_WHILE;
        step->value = interp_term(translation, ir_as_while(node)->condition);
        step->body = translate_body(translation, ir_as_while(node)->body);
    } else if (ir_as_if(node)) {
        step->kind = STEP_IF;
        step->value = interp_term(translation, ir_as_if(node)->condition);
        step->body = translate_body(translation, ir_as_if(node)->then);
        step->otherwise = translate_body(translation, ir_as_if(node)->otherwise);
    } else if (ir_as_assert(node)) {
        step->kind = STEP_ASSERT;
        step->value = interp_term(translation, ir_as_assert(node)->condition);
    } else if (ir_as_jump(node)) {
        step->kind = STEP_JUMP;
        step->value = interp_term(translation, ir_as_jump(node)->value);
    } else if (ir_gpu_operation(ir_as_evaluate(node)->value) == IR_GPU_ALLREDUCE) {
        interp_translate_allreduce(translation, step, ir_as_evaluate(node)->value);
    } else {
        step->value = interp_term(translation, ir_as_evaluate(node)->value);
    }
    return step;
}

static void append_statement(Translation *translation, Step *sequence, const IrNode *node) {
    IrSpan outer_span = translation->span;
    translation->span = node->span.end ? node->span : outer_span;
    translation->terms = (Map){0};
    if (ir_as_sequence(node)) {
        IR_EACH (IrNode, statement, ir_as_sequence(node)->statements)
            append_statement(translation, sequence, statement);
    } else if (ir_as_let(node)) {
        append_let(translation, sequence, ir_as_let(node)->var, ir_as_let(node)->value);
        append_statement(translation, sequence, ir_as_let(node)->body);
    } else if (ir_as_allocate(node)) {
        append_view(translation, sequence, STEP_ALLOCATE, ir_as_allocate(node)->buffer);
        append_statement(translation, sequence, ir_as_allocate(node)->body);
    } else if (ir_as_declare(node)) {
        append_view(translation, sequence, STEP_DECLARE, ir_as_declare(node)->buffer);
        append_statement(translation, sequence, ir_as_declare(node)->body);
    } else if (ir_as_annotate(node)) {
        const IrForm *outer = translation->reducer;
        translation->reducer = ir_reducer_of(node) ? ir_reducer_of(node) : outer;
        append_statement(translation, sequence, ir_as_annotate(node)->body);
        translation->reducer = outer;
    } else if (ir_as_block(node)) {
        append_block(translation, sequence, ir_as_block(node));
    } else {
        append(translation, sequence, translate_step(translation, node));
    }
    translation->span = outer_span;
}

/* A shape may use a parameter that comes after its own. */
static void translate_parameters(Translation *translation, IrList parameters) {
    Arena *arena = translation->machine->scratch;
    Parameter *translated = ARENA_ARRAY(arena, Parameter, parameters.count);
    View **views = ARENA_ARRAY(arena, View *, parameters.count);
    for (int i = 0; i < parameters.count; i++)
        if (ir_as_var(parameters.items[i]))
            translated[i].slot = interp_define(translation, parameters.items[i]);
    for (int i = 0; i < parameters.count; i++)
        if (ir_as_buffer(parameters.items[i]))
            views[i] = interp_start_view(translation, ir_as_buffer(parameters.items[i]), true);
    for (int i = 0; i < parameters.count; i++)
        if (views[i])
            translated[i].view = interp_finish_view(translation, views[i]);
    translation->program->parameters = translated;
}

const Program *interp_program(Machine *machine, const IrPrimFunc *function) {
    Program *program = map_get(&machine->programs, function);
    if (program)
        return program;
    program = ARENA_NEW(machine->scratch, Program);
    program->function = function;
    Translation translation = {.machine = machine, .program = program};
    translation.span = function->node.span.end ? function->node.span : machine->ctx->span;
    translate_parameters(&translation, function->parameters);
    program->body = translate_body(&translation, function->body);
    map_put(machine->scratch, &machine->programs, function, program);
    return program;
}
