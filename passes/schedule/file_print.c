/* Prints recorded steps as a schedule file. A loop or a buffer is looked up just before the first
 * step that needs it, in the function as it was then. */
#include "passes/schedule/file.h"

#include <ctype.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/steps.h"
#include "support/text.h"
#include "support/words.h"

typedef struct {
    IrContext *ctx;
    Schedule before; /* The function that the current step found. */
    Map names;       /* By loop or buffer. */
    Map taken;
    Text text;
} Tracer;

static bool is_identifier(const char *name) {
    for (const char *at = name; *at; at++)
        if (*at != '_' && !isalnum((unsigned char)*at))
            return false;
    return *name && !isdigit((unsigned char)*name) &&
           !words_contain("sch T None True False and as assert break class continue def elif else "
                          "for if in is lambda not or pass return while with",
                          name);
}

static const char *give_name(Tracer *tracer, const IrNode *node) {
    IrContext *ctx = tracer->ctx;
    const char *base = is_identifier(ir_name(node)) ? ir_name(node) : "v",
               *name = ir_intern(ctx, base);
    for (int number = 2; !map_add(ctx->arena, &tracer->taken, name); number++)
        name = ir_intern(ctx, arena_format(ctx->arena, "%s_v%d", base, number));
    map_put(ctx->arena, &tracer->names, node, name);
    return name;
}

static const char *quoted(IrContext *ctx, const char *text) {
    return ir_show(ctx, ir_string(ctx, text));
}

static void print_targets(Tracer *tracer, IrList nodes, bool is_list) {
    for (int i = 0; i < nodes.count; i++) {
        const char *known = map_get(&tracer->names, nodes.items[i]);
        text_format(&tracer->text, "%s%s", i ? ", " : "",
                    known ? known : give_name(tracer, nodes.items[i]));
    }
    text_append(&tracer->text, is_list && nodes.count == 1 ? ", = " : " = ");
}

static bool print_loops_of_block(Tracer *tracer, const IrNode *loop) {
    IR_EACH (IrBlock, block, schedule_blocks(&tracer->before)) {
        IrList loops = schedule_loops(&tracer->before, block->name);
        if (ir_list_find(loops, loop) < 0)
            continue;
        print_targets(tracer, loops, true);
        text_format(&tracer->text, "sch.get_loops(%s)\n", quoted(tracer->ctx, block->name));
        return true;
    }
    return false;
}

static void introduce(Tracer *tracer, const IrNode *node) {
    bool is_loop = node->kind == IR_VAR;
    if (map_has(&tracer->names, node) || (is_loop && print_loops_of_block(tracer, node)))
        return;
    IrList namesakes = schedule_named(&tracer->before, is_loop ? IR_FOR : IR_BUFFER, ir_name(node));
    text_format(&tracer->text, "%s = sch.get_%s(%s", give_name(tracer, node),
                is_loop ? "loop" : "buffer", quoted(tracer->ctx, ir_name(node)));
    if (namesakes.count > 1)
        text_format(&tracer->text, ", index=%d", ir_list_find(namesakes, node));
    text_append(&tracer->text, ")\n");
}

static void print_argument(Tracer *tracer, Text *text, const char *keyword, const IrNode *value) {
    const char *name = map_get(&tracer->names, value);
    text_append(text, text->length ? ", " : "");
    if (keyword && !name)
        text_format(text, "%s=", keyword);
    text_append(text, name ? name : ir_show(tracer->ctx, value));
}

static const char *print_arguments(Tracer *tracer, const ScheduleStep *step) {
    const StepParameter *parameters = schedule_find_step(step->name)->parameters;
    Text text = {.arena = tracer->ctx->arena};
    for (int i = 0; i < step->arguments.count; i++) {
        const IrNode *argument = step->arguments.items[i];
        IR_EACH (IrNode, value,
                 parameters[i].kind == STEP_LOOPS ? ir_as_array(argument)->items
                                                  : IR_LIST(tracer->ctx, argument)) {
            if (value->kind == IR_VAR || value->kind == IR_BUFFER)
                introduce(tracer, value);
            /* What has a name goes by position, and so must all that stands before it. */
            bool is_first =
                i == 0 || (parameters[0].kind == STEP_LOOP && i == 1 && ir_as_string(value));
            if (value->kind != IR_NONE)
                print_argument(tracer, &text, is_first ? NULL : parameters[i].name, value);
        }
    }
    return text_string(&text);
}

static void print_step(Tracer *tracer, const ScheduleStep *step) {
    const char *arguments = print_arguments(tracer, step);
    const IrArray *several = ir_as_array(step->result);
    IrList results = several ? several->items : IR_LIST(tracer->ctx, step->result);
    /* Later steps call a block by its name. */
    if (results.items[0]->kind == IR_VAR || results.items[0]->kind == IR_BUFFER)
        print_targets(tracer, results, several);
    text_format(&tracer->text, "sch.%s(%s)\n", step->name, arguments);
}

const char *schedule_file_print(const Schedule *schedule, const IrPrimFunc *original) {
    IrContext *ctx = schedule->ctx;
    Tracer tracer = {
        .ctx = ctx, .before = schedule_create(ctx, original), .text = {.arena = ctx->arena}};
    IR_EACH (IrNode, symbol,
             ir_list_concat(ctx, original->parameters, ir_free_variables(ctx, &original->node)))
        if (symbol->kind == IR_VAR)
            map_add(ctx->arena, &tracer.taken, ir_name(symbol));
    text_format(&tracer.text, "sch.work_on(%s)\n", quoted(ctx, original->name));
    VECTOR_EACH (const ScheduleStep, step, schedule->steps) {
        print_step(&tracer, step);
        tracer.before.function = step->function;
    }
    return text_string(&tracer.text);
}
