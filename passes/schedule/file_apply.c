/* Runs a schedule file. Its values are nodes: see StepValueKind. */
#include "passes/schedule/file.h"

#include <stdlib.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/annotate.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"
#include "passes/schedule/postprocess.h"
#include "passes/schedule/primitives.h"
#include "passes/schedule/sample.h"
#include "passes/schedule/steps.h"
#include "support/integer.h"
#include "support/words.h"

/* Far above any useful size, and low enough that no arithmetic on two of them overflows. */
enum { LITERAL_LIMIT = INT32_MAX, LIST_LIMIT = 1 << 16 };

typedef struct {
    IrContext *ctx;
    IrModuleEditor editor;
    Schedule schedule; /* Has no function until one is chosen. */
    Map names;
    Map symbols; /* The variables that an index may use. */
    ScheduleFileOptions options;
    ScheduleRuleSettings settings; /* Those for the function at hand. */
    bool has_version;
    bool is_skipping; /* The steps up to the next sch.work_on have no function. */
} Runner;

static const IrNode *evaluate(Runner *runner, const Syntax *syntax);

void schedule_file_mismatch(IrContext *ctx, bool may_be_stale, IrSpan span, const char *message,
                            const char *outcome) {
    if (!may_be_stale)
        ir_fail(ctx, span, "%s", message);
    ir_report(ctx, span, "warning", "%s (%s)", message, outcome);
}

static void finish_function(Runner *runner) {
    IrContext *ctx = runner->ctx;
    Schedule *schedule = &runner->schedule;
    if (!schedule->function)
        return;
    if (schedule_awaits_postprocess(schedule) && !schedule_postprocess(schedule))
        ir_fail(ctx, ctx->span, "the annotations of '%s' cannot be applied: %s",
                schedule->function->name, schedule->refusal);
    VECTOR_EACH (const ScheduleDoubt, doubt, schedule->doubts)
        if (!schedule_check_reach(schedule, doubt))
            ir_fail(ctx, doubt->span, "%s is refused: %s", doubt->step, schedule->refusal);
    if (!schedule_implement_intrinsics(schedule))
        ir_fail(ctx, ctx->span, "tensorize is refused: %s", schedule->refusal);
    ScheduleRules rules = runner->options.rules;
    const IrNode *function = runner->settings.count
                                 ? rules.apply(rules.state, schedule, runner->settings)
                                 : &schedule->function->node;
    runner->settings.count = 0;
    function = IR_NODE(schedule_close_root(ctx, ir_as_prim_func(function)));
    ir_editor_put(&runner->editor, ir_function_with_attribute(ctx, function, IR_KEY_IS_SCHEDULED,
                                                              ir_bool(ctx, true)));
}

static void work_on(Runner *runner, const char *name, IrSpan span) {
    IrContext *ctx = runner->ctx;
    finish_function(runner);
    const IrPrimFunc *function = ir_as_prim_func(ir_editor_find(&runner->editor, name));
    runner->is_skipping = !function;
    if (!function) {
        const char *closest = NULL;
        IR_EACH (IrNode, other, runner->editor.functions)
            if (other->kind == IR_PRIM_FUNC)
                closest = words_closer(ctx->arena, name, closest, ir_name(other));
        schedule_file_mismatch(ctx, runner->has_version, span,
                               arena_format(ctx->arena, "there is no PrimFunc '%s'%s", name,
                                            words_suggestion(ctx->arena, closest)),
                               "its steps are skipped");
        runner->schedule.function = NULL;
        return;
    }
    function = ir_as_prim_func(
        ir_function_with_attribute(ctx, &function->node, IR_KEY_IS_SCHEDULED, NULL));
    runner->schedule = schedule_create(ctx, schedule_open_root(ctx, function));
    runner->schedule.strict_float = runner->options.strict_float;
    runner->schedule.is_for_gpu = runner->options.is_for_gpu;
    runner->schedule.sampler = runner->options.sampler;
    runner->schedule.module = runner->editor.original;
    runner->names = runner->symbols = (Map){0};
    IR_EACH (IrNode, parameter, function->parameters) {
        const IrBuffer *buffer = ir_as_buffer(parameter);
        IR_EACH (IrNode, symbol, buffer ? buffer->shape : IR_LIST(ctx, parameter))
            if (symbol->kind == IR_VAR) {
                map_add(ctx->arena, &runner->symbols, symbol);
                map_put(ctx->arena, &runner->names, ir_name(symbol), symbol);
            }
    }
}

static void need_function(Runner *runner, IrSpan span) {
    if (runner->schedule.function)
        return;
    IrVector kernels = {0};
    IR_EACH (IrNode, function, runner->editor.functions)
        if (function->kind == IR_PRIM_FUNC)
            ir_push(runner->ctx, &kernels, function);
    if (kernels.count != 1)
        ir_fail(runner->ctx, span, "the module has %d PrimFuncs: choose one with sch.work_on(NAME)",
                kernels.count);
    work_on(runner, ir_name(kernels.items[0]), span);
}

static bool is_index(const Runner *runner, const IrNode *value) {
    if (value->kind == IR_VAR && !map_has(&runner->symbols, value))
        return false;
    return ir_is_scalar(value) && dtype_is_signed(ir_dtype(value));
}

static const IrNode *need_index(const Runner *runner, const IrNode *value, const Syntax *syntax) {
    if (!is_index(runner, value))
        ir_fail(runner->ctx, syntax->span, "expected an integer or a symbolic dimension");
    return value;
}

static const IrNode *evaluate_index(Runner *runner, const Syntax *syntax) {
    return need_index(runner, evaluate(runner, syntax), syntax);
}

static bool is_spelt(const Token *token, const char *text) {
    return token_length(token) == strlen(text) && strncmp(token->text, text, strlen(text)) == 0;
}

static const IrNode *evaluate_literal(IrContext *ctx, const Token *token) {
    if (is_spelt(token, "None"))
        return ir_none(ctx);
    if (is_spelt(token, "True") || is_spelt(token, "False"))
        return ir_bool(ctx, is_spelt(token, "True"));
    char *end;
    const char *text = arena_string(ctx->arena, token->text, token_length(token));
    if (strpbrk(text, ".eE") && !strpbrk(text, "xX_"))
        return ir_float(ctx, DTYPE_FLOAT64, strtod(text, NULL));
    long long value = strtoll(text, &end, 10);
    if (*end || value > LITERAL_LIMIT)
        ir_fail(ctx, token->span, "expected a decimal integer of at most %d", LITERAL_LIMIT);
    return ir_int64(ctx, value);
}

static void check_length(IrContext *ctx, int64_t length, IrSpan span) {
    if (length > LIST_LIMIT)
        ir_fail(ctx, span, "a list may have at most %d items", LIST_LIMIT);
}

/* Python's list + list, and list * count either way round. */
static const IrNode *combine_lists(IrContext *ctx, const Syntax *syntax, const IrNode *left,
                                   const IrNode *right) {
    IrList items = ir_as_array(ir_as_array(left) ? left : right)->items;
    const IrNode *other = ir_as_array(left) ? right : left;
    if (is_spelt(syntax->token, "+") && ir_as_array(other)) {
        check_length(ctx, items.count + ir_as_array(other)->items.count, syntax->span);
        return ir_array(ctx, ir_list_concat(ctx, items, ir_as_array(other)->items));
    }
    if (!is_spelt(syntax->token, "*") || !ir_as_int(other))
        ir_fail(ctx, syntax->span,
                "a list can only be added to a list or multiplied by an integer");
    int64_t length = items.count * ir_int_or(other, 0);
    check_length(ctx, length, syntax->span);
    IrVector repeated = {0};
    while (repeated.count < length)
        ir_push_all(ctx, &repeated, items);
    return ir_array(ctx, ir_finish(repeated));
}

static double need_number(IrContext *ctx, const IrNode *value, const Syntax *syntax) {
    if (!ir_as_float(value) && !ir_as_int(value))
        ir_fail(ctx, syntax->span, "expected a number; to divide an index, use //");
    return ir_as_float(value) ? ir_as_float(value)->value : (double)ir_int_or(value, 0);
}

static const IrNode *combine_floats(IrContext *ctx, const Syntax *syntax, double left,
                                    double right) {
    const Token *token = syntax->token;
    if (token_length(token) != 1 || !strchr("+-*/", token->text[0]))
        ir_fail(ctx, token->span, "a float may use only + - * and /");
    if (is_spelt(token, "/") && right == 0)
        ir_fail(ctx, syntax->span, "division by zero");
    return ir_float(ctx, DTYPE_FLOAT64,
                    is_spelt(token, "+")   ? left + right
                    : is_spelt(token, "-") ? left - right
                    : is_spelt(token, "*") ? left * right
                                           : left / right);
}

static const IrNode *combine_indices(Runner *runner, const Syntax *syntax, const IrNode *left,
                                     const IrNode *right) {
    static const IrOperator operators[] = {IR_ADD, IR_SUB, IR_MUL, IR_FLOOR_DIV, IR_FLOOR_MOD};
    for (int i = 0; i < COUNT_OF(operators); i++) {
        if (!is_spelt(syntax->token, ir_operator_info(operators[i])->infix))
            continue;
        if (operators[i] >= IR_FLOOR_DIV && ir_is_int(right, 0))
            ir_fail(runner->ctx, syntax->span, "division by zero");
        const IrNode *result = ir_binary(runner->ctx, operators[i], left, right);
        if (llabs(ir_int_or(result, 0)) > LITERAL_LIMIT)
            ir_fail(runner->ctx, syntax->span, "the result is larger than %d", LITERAL_LIMIT);
        return result;
    }
    ir_fail(runner->ctx, syntax->token->span, "an index may use only + - * // and %%");
}

static const IrNode *evaluate_binary(Runner *runner, const Syntax *syntax) {
    IrContext *ctx = runner->ctx;
    const IrNode *left = evaluate(runner, syntax->left), *right = evaluate(runner, syntax->right);
    if (ir_as_array(left) || ir_as_array(right))
        return combine_lists(ctx, syntax, left, right);
    if (ir_as_float(left) || ir_as_float(right) || is_spelt(syntax->token, "/"))
        return combine_floats(ctx, syntax, need_number(ctx, left, syntax->left),
                              need_number(ctx, right, syntax->right));
    return combine_indices(runner, syntax, need_index(runner, left, syntax->left),
                           need_index(runner, right, syntax->right));
}

static IrList evaluate_items(Runner *runner, const Syntax *syntax) {
    const IrArray *array = ir_as_array(evaluate(runner, syntax));
    if (!array)
        ir_fail(runner->ctx, syntax->span, "expected a list");
    return array->items;
}

static IrList evaluate_spread(Runner *runner, const Syntax *syntax) {
    return syntax->kind == SYNTAX_STARRED ? evaluate_items(runner, syntax->left)
                                          : IR_LIST(runner->ctx, evaluate(runner, syntax));
}

/* One end of a slice of `count` items, as Python takes it. */
static int slice_end(Runner *runner, const Syntax *syntax, int count, int omitted) {
    int64_t end = syntax ? ir_int_or(evaluate_index(runner, syntax), INT64_MAX) : omitted;
    if (end == INT64_MAX)
        ir_fail(runner->ctx, syntax->span, "expected an integer");
    return (int)(end < 0 ? int_max(end + count, 0) : int_min(end, count));
}

static const IrNode *evaluate_subscript(Runner *runner, const Syntax *syntax) {
    IrList items = evaluate_items(runner, syntax->left);
    const Syntax *slice = syntax->right;
    if (slice->kind == SYNTAX_SLICE && !slice->extra) {
        int begin = slice_end(runner, slice->left, items.count, 0),
            end = slice_end(runner, slice->right, items.count, items.count);
        return ir_array(runner->ctx, ir_list_slice(items, begin, end < begin ? begin : end));
    }
    int64_t index = ir_int_or(evaluate_index(runner, syntax->right), INT32_MAX);
    if (index < -items.count || index >= items.count)
        ir_fail(runner->ctx, syntax->right->span, "the list has %d items", items.count);
    return items.items[index < 0 ? index + items.count : index];
}

static const IrNode *evaluate_lambda(Runner *runner, const Syntax *syntax) {
    IrContext *ctx = runner->ctx;
    Runner inner = *runner;
    inner.names = inner.symbols = (Map){0};
    VECTOR_EACH (MapEntry, entry, runner->symbols)
        map_add(ctx->arena, &inner.symbols, entry->key);
    VECTOR_EACH (MapEntry, entry, runner->names)
        map_put(ctx->arena, &inner.names, entry->key, entry->value);
    IrVector parameters = {0}, indices = {0};
    SYNTAX_EACH (parameter, syntax->items) {
        if (!parameter->text)
            ir_fail(ctx, parameter->span, "expected a name");
        const IrVar *var = ir_scalar_var(ctx, parameter->text, DTYPE_INT64);
        map_add(ctx->arena, &inner.symbols, var);
        map_put(ctx->arena, &inner.names, var->name, var);
        ir_push(ctx, &parameters, &var->node);
    }
    SyntaxList results = syntax->left->kind == SYNTAX_TUPLE
                             ? syntax->left->items
                             : (SyntaxList){(const Syntax *[]){syntax->left}, 1};
    SYNTAX_EACH (result, results) {
        const IrNode *value = evaluate(&inner, result);
        ir_push(ctx, &indices, ir_as_float(value) ? value : need_index(&inner, value, result));
    }
    return ir_new_lambda(
        ctx, syntax->span,
        (IrLambda){.parameters = ir_finish(parameters), .body = ir_array(ctx, ir_finish(indices))});
}

static const IrNode *convert(Runner *runner, StepValueKind kind, const IrNode *value, IrSpan span);

static const IrNode *convert_items(Runner *runner, StepValueKind kind, const IrArray *array,
                                   IrSpan span) {
    IrVector items = {0};
    IR_EACH (IrNode, item, array->items) {
        if (kind == STEP_SIZES && item->kind != IR_NONE && !is_index(runner, item))
            ir_fail(runner->ctx, span, "expected a list of sizes");
        ir_push(runner->ctx, &items,
                kind == STEP_BLOCKS || kind == STEP_LOOP_OR_BLOCKS
                    ? convert(runner, STEP_BLOCK, item, span)
                    : item);
    }
    return ir_array(runner->ctx, ir_finish(items));
}

/* Checks an argument, and gives a block the name that it has in irc. */
static const IrNode *convert(Runner *runner, StepValueKind kind, const IrNode *value, IrSpan span) {
    static const struct {
        IrKind node, other;
        const char *description;
    } kinds[] = {
        [STEP_LOOP] = {IR_VAR, IR_VAR, "a loop"},
        [STEP_LOOPS] = {IR_VAR, IR_VAR, "a loop"},
        [STEP_BLOCK] = {IR_STRING, IR_STRING, "a block or its name"},
        [STEP_BLOCKS] = {IR_ARRAY, IR_ARRAY, "a list of blocks"},
        [STEP_TARGET] = {IR_VAR, IR_STRING, "a block or a loop"},
        [STEP_LOOP_OR_BLOCKS] = {IR_VAR, IR_ARRAY, "a loop or a list of blocks"},
        [STEP_LOCATION] = {IR_VAR, IR_INT, "a loop"},
        [STEP_VALUES] = {IR_ARRAY, IR_ARRAY, "a list"},
        [STEP_SIZES] = {IR_ARRAY, IR_ARRAY, "a list of sizes"},
        [STEP_INTEGER] = {IR_INT, IR_INT, "an integer"},
        [STEP_FLAG] = {IR_INT, IR_INT, "True or False"},
        [STEP_TEXT] = {IR_STRING, IR_STRING, "a string"},
        [STEP_INDEX_MAP] = {IR_LAMBDA, IR_LAMBDA, "a lambda"},
    };
    if (kind == STEP_ANY)
        return value;
    if ((value->kind != kinds[kind].node && value->kind != kinds[kind].other) ||
        (kind == STEP_LOCATION && ir_as_int(value) && !ir_is_int(value, SCHEDULE_INLINED) &&
         !ir_is_int(value, SCHEDULE_IN_PLACE)))
        ir_fail(runner->ctx, span, "expected %s", kinds[kind].description);
    if (ir_as_array(value))
        return convert_items(runner, kind, ir_as_array(value), span);
    return ir_as_string(value) && kind != STEP_TEXT
               ? ir_string(runner->ctx,
                           schedule_own_name(&runner->schedule, ir_as_string(value)->text))
               : value;
}

static int keyword_position(IrContext *ctx, const StepInfo *step, const Syntax *keyword) {
    const char *closest = NULL;
    for (const StepParameter *parameter = step->parameters; parameter->name; parameter++) {
        if (parameter->kind == STEP_LOOPS)
            continue;
        if (strcmp(parameter->name, keyword->text) == 0 ||
            words_contain(parameter->alias, keyword->text))
            return (int)(parameter - step->parameters);
        closest = words_closer(ctx->arena, keyword->text, closest, parameter->name);
    }
    ir_fail(ctx, keyword->span, "%s has no parameter '%s'%s", step->name, keyword->text,
            words_suggestion(ctx->arena, closest));
}

typedef struct {
    const IrNode *values[STEP_PARAMETER_LIMIT + 1];
    IrVector loops;
    int next;
    IrSpan decision; /* See ScheduleSample. */
} Binding;

static void bind_value(Runner *runner, const StepInfo *step, Binding *binding, const Syntax *item,
                       const IrNode *value) {
    IrContext *ctx = runner->ctx;
    bool is_keyword = item->kind == SYNTAX_KEYWORD;
    if (!is_keyword && step->parameters[0].kind == STEP_LOOPS) {
        ir_push(ctx, &binding->loops, convert(runner, STEP_LOOPS, value, item->span));
        return;
    }
    int position = is_keyword ? keyword_position(ctx, step, item) : binding->next++;
    const StepParameter *parameter = &step->parameters[position];
    if (!parameter->name || binding->values[position])
        ir_fail(ctx, item->span, "%s is given an argument too many", step->name);
    binding->values[position] = parameter->is_optional && value->kind == IR_NONE
                                    ? value
                                    : convert(runner, parameter->kind, value, item->span);
    if (strcmp(parameter->name, "decision") == 0 ||
        (strcmp(parameter->name, "probs") == 0 && ir_as_int(value)))
        binding->decision = (is_keyword ? item->left : item)->span;
}

static IrList bind_arguments(Runner *runner, const StepInfo *step, const Syntax *call,
                             IrSpan *decision) {
    IrContext *ctx = runner->ctx;
    uint32_t end = call->span.end - 1; /* Before the closing parenthesis. */
    Binding binding = {.decision = {end, end}};
    SYNTAX_EACH (item, call->items)
        IR_EACH (IrNode, value,
                 evaluate_spread(runner, item->kind == SYNTAX_KEYWORD ? item->left : item))
            bind_value(runner, step, &binding, item, value);
    if (step->parameters[0].kind == STEP_LOOPS)
        binding.values[0] = ir_array(ctx, ir_finish(binding.loops));
    IrVector arguments = {0};
    for (int i = 0; step->parameters[i].name; i++) {
        if (!binding.values[i] && !step->parameters[i].is_optional)
            ir_fail(ctx, call->span, "%s lacks its '%s'", step->name, step->parameters[i].name);
        ir_push(ctx, &arguments, binding.values[i] ? binding.values[i] : ir_none(ctx));
    }
    if (decision)
        *decision = binding.decision;
    return ir_finish(arguments);
}

/* Whether the call has the form sch.step(block, parameter=value, ...). */
static bool has_form_of_rule(const Syntax *call) {
    for (int i = 0; i < call->items.count; i++) {
        const Syntax *item = call->items.items[i];
        if ((item->kind == SYNTAX_KEYWORD && strcmp(item->text, "block") != 0) != (i > 0))
            return false;
    }
    return call->items.count > 0;
}

static const Syntax *without_keyword(const Syntax *argument) {
    return argument->kind == SYNTAX_KEYWORD ? argument->left : argument;
}

static void note_rule(Runner *runner, const Syntax *call, const char *block) {
    need_function(runner, call->span);
    SYNTAX_EACH (item, call->items) {
        ScheduleRuleSetting setting = {call->left->text, block, .span = call->span,
                                       .may_be_stale = runner->has_version};
        if (item != call->items.items[0]) {
            const IrNode *value = evaluate(runner, item->left);
            setting.parameter = item->text;
            if (ir_as_string(value))
                setting.word = ir_as_string(value)->text;
            else
                setting.value = ir_int_or(convert(runner, STEP_INTEGER, value, item->span), 0);
            setting.span = item->span;
        }
        VECTOR_PUSH(runner->ctx->arena, &runner->settings, setting);
    }
}

/* Only the rules know their own steps, so any name that is not a slip for a primitive may be one.
 */
static void call_rule(Runner *runner, const Syntax *call) {
    IrContext *ctx = runner->ctx;
    const char *name = call->left->text,
               *closest = words_closer(ctx->arena, name, NULL, "work_on require_version");
    for (const StepInfo *step = schedule_step_table; step->name; step++)
        closest = words_closer(ctx->arena, name, closest, step->name);
    bool is_slip = closest && strlen(name) <= strlen(closest) + 2;
    const IrString *block =
        !is_slip && runner->options.rules.apply && has_form_of_rule(call)
            ? ir_as_string(evaluate(runner, without_keyword(call->items.items[0])))
            : NULL;
    if (!block)
        ir_fail(ctx, call->left->span, "there is no step '%s'%s", name,
                words_suggestion(ctx->arena, closest));
    note_rule(runner, call, block->text);
}

/* Runs the call if it is one of the steps that need no function. */
static bool call_directive(Runner *runner, const Syntax *call) {
    static const StepInfo work_on_step = {"work_on", NULL, {{"func_name", STEP_TEXT, false}}},
                          version_step = {
                              "require_version", NULL, {{"version", STEP_INTEGER, false}}};
    const char *name = call->left->text;
    if (strcmp(name, work_on_step.name) == 0) {
        const IrNode *function = bind_arguments(runner, &work_on_step, call, NULL).items[0];
        work_on(runner, ir_as_string(function)->text, call->span);
        return true;
    }
    if (strcmp(name, version_step.name) != 0)
        return false;
    if (ir_int_or(bind_arguments(runner, &version_step, call, NULL).items[0], 0) >
        SCHEDULE_FILE_VERSION)
        ir_fail(runner->ctx, call->span, "this irc reads schedule files only up to version %d",
                SCHEDULE_FILE_VERSION);
    runner->has_version = true;
    return true;
}

/* Obeys get_block's `func_name`. TVM calls every kernel that it tunes "main", so in a module with
 * no such PrimFunc that name stands for the one at hand. */
static void choose_function(Runner *runner, const StepInfo *step, const Syntax *call) {
    const char *name = NULL;
    for (int i = 0; step->apply == schedule_find_step("get_block")->apply && i < call->items.count;
         i++) {
        const Syntax *item = call->items.items[i];
        if (item->kind == SYNTAX_KEYWORD ? strcmp(item->text, "func_name") == 0 : i == 1) {
            const IrString *given = ir_as_string(evaluate(runner, without_keyword(item)));
            name = given ? given->text : NULL;
        }
    }
    const IrPrimFunc *current = runner->schedule.function;
    if (!name ||
        (strcmp(name, "main") == 0 && !ir_as_prim_func(ir_editor_find(&runner->editor, name))))
        need_function(runner, call->span);
    else if (!current || current->name != name)
        work_on(runner, name, call->span);
}

static const IrNode *call_step(Runner *runner, const Syntax *call) {
    IrContext *ctx = runner->ctx;
    const char *name = call->left->text;
    const StepInfo *step = schedule_find_step(name);
    if (!step) {
        if (!call_directive(runner, call))
            call_rule(runner, call);
        return ir_none(ctx);
    }
    choose_function(runner, step, call);
    if (runner->is_skipping)
        ir_fail(ctx, call->span, "there is no function to look in");
    IrSpan decision;
    IrList arguments = bind_arguments(runner, step, call, &decision);
    ScheduleSampler *sampler = runner->options.sampler;
    int samples = sampler ? sampler->samples.count : 0;
    ctx->span = call->span;
    const IrNode *result = schedule_apply_step(&runner->schedule, step, arguments);
    if (!result)
        ir_fail(ctx, call->span, "%s is refused: %s", name, runner->schedule.refusal);
    if (sampler && sampler->samples.count > samples)
        sampler->samples.items[samples].span = decision;
    return result;
}

static bool is_method_of(const Syntax *callee, const char *object) {
    return callee->kind == SYNTAX_ATTRIBUTE && callee->left->kind == SYNTAX_NAME &&
           strcmp(callee->left->text, object) == 0;
}

static const IrNode *call_range(Runner *runner, const Syntax *call) {
    IrContext *ctx = runner->ctx;
    int64_t bounds[2] = {0};
    int count = call->items.count;
    if (count < 1 || count > 2)
        ir_fail(ctx, call->span, "expected range(stop) or range(start, stop)");
    for (int i = 0; i < count; i++) {
        const Syntax *bound = call->items.items[i];
        bounds[2 - count + i] =
            ir_int_or(convert(runner, STEP_INTEGER, evaluate(runner, bound), bound->span), 0);
    }
    check_length(ctx, bounds[1] - bounds[0], call->span);
    IrVector items = {0};
    for (int64_t value = bounds[0]; value < bounds[1]; value++)
        ir_push(ctx, &items, ir_int64(ctx, value));
    return ir_array(ctx, ir_finish(items));
}

/* The calls that printed sizes hold: T.min(a, b), T.max(a, b), T.Cast(dtype, a) and T.int64(a). */
static const IrNode *call_function(Runner *runner, const Syntax *call) {
    const char *name = call->left->text;
    DType dtype;
    /* TVM prints tvm.tirx.IndexMap.from_func(map, inverse_index_map=...); irc finds inverses
     * itself. */
    if (call->left->kind == SYNTAX_ATTRIBUTE && strcmp(name, "from_func") == 0 && call->items.count)
        return evaluate(runner, call->items.items[0]);
    if (is_method_of(call->left, "T") && call->items.count == 1 && dtype_parse(name, &dtype))
        return evaluate(runner, call->items.items[0]);
    if (!is_method_of(call->left, "T") || !words_contain("min max Cast", name) ||
        call->items.count != 2)
        ir_fail(runner->ctx, call->span, "expected a step, such as sch.split(...)");
    const IrNode *right = evaluate_index(runner, call->items.items[1]);
    if (strcmp(name, "Cast") == 0)
        return right;
    return ir_binary(runner->ctx, strcmp(name, "min") == 0 ? IR_MIN : IR_MAX,
                     evaluate_index(runner, call->items.items[0]), right);
}

static const IrNode *evaluate_name(Runner *runner, const Syntax *syntax) {
    const IrNode *value = map_get(&runner->names, syntax->text);
    if (!value)
        ir_fail(runner->ctx, syntax->span, "'%s' is not defined", syntax->text);
    return value;
}

static const IrNode *evaluate_tuple(Runner *runner, const Syntax *syntax) {
    IrVector items = {0};
    SYNTAX_EACH (item, syntax->items)
        ir_push_all(runner->ctx, &items, evaluate_spread(runner, item));
    return ir_array(runner->ctx, ir_finish(items));
}

static const IrNode *evaluate_dictionary(Runner *runner, const Syntax *syntax) {
    IrContext *ctx = runner->ctx;
    IrList entries = IR_EMPTY;
    SYNTAX_EACH (pair, syntax->items) {
        if (pair->kind != SYNTAX_PAIR)
            ir_fail(ctx, pair->span, "expected a key and a value");
        const IrNode *key =
            convert(runner, STEP_TEXT, evaluate(runner, pair->left), pair->left->span);
        entries = ir_with_attribute(ctx, entries, ir_as_string(key)->text,
                                    schedule_narrow_literals(ctx, evaluate(runner, pair->right)));
    }
    return ir_new_dictionary(ctx, IR_NO_SPAN, (IrDictionary){.entries = entries});
}

static const IrNode *evaluate(Runner *runner, const Syntax *syntax) {
    IrContext *ctx = runner->ctx;
    switch (syntax->kind) {
    case SYNTAX_NAME:
        return evaluate_name(runner, syntax);
    case SYNTAX_LITERAL:
        return evaluate_literal(ctx, syntax->token);
    case SYNTAX_TUPLE:
        return evaluate_tuple(runner, syntax);
    case SYNTAX_DICTIONARY:
        return evaluate_dictionary(runner, syntax);
    case SYNTAX_SUBSCRIPT:
        return evaluate_subscript(runner, syntax);
    case SYNTAX_BINARY:
        return evaluate_binary(runner, syntax);
    case SYNTAX_LAMBDA:
        return evaluate_lambda(runner, syntax);
    case SYNTAX_CALL:
        if (syntax->left->kind == SYNTAX_NAME && strcmp(syntax->left->text, "range") == 0)
            return call_range(runner, syntax);
        return is_method_of(syntax->left, "sch") ? call_step(runner, syntax)
                                                 : call_function(runner, syntax);
    default:
        break;
    }
    if (syntax->kind == SYNTAX_STRING && syntax->items.count == 1)
        return ir_string(ctx, token_string_value(ctx, syntax->items.items[0]->token));
    if (syntax->kind == SYNTAX_UNARY && is_spelt(syntax->token, "-")) {
        const IrNode *value = evaluate(runner, syntax->left);
        return ir_as_float(value) ? ir_float(ctx, DTYPE_FLOAT64, -ir_as_float(value)->value)
                                  : ir_mul_int(ctx, need_index(runner, value, syntax->left), -1);
    }
    ir_fail(ctx, syntax->span, "this cannot stand in a schedule");
}

static void assign(Runner *runner, const Syntax *target, const IrNode *value) {
    if (target->kind == SYNTAX_NAME) {
        map_put(runner->ctx->arena, &runner->names, target->text, value);
        return;
    }
    const IrArray *array = ir_as_array(value);
    if (target->kind != SYNTAX_TUPLE || !array)
        ir_fail(runner->ctx, target->span, "expected a name");
    SyntaxList names = target->items;
    int star = 0, spare = array->items.count - names.count;
    while (star < names.count && names.items[star]->kind != SYNTAX_STARRED)
        star++;
    if (star < names.count ? spare < -1 : spare != 0)
        ir_fail(runner->ctx, target->span, "there are %d names for %d values", names.count,
                array->items.count);
    for (int i = 0; i < names.count; i++)
        if (i == star)
            assign(runner, names.items[i]->left,
                   ir_array(runner->ctx, ir_list_slice(array->items, i, i + spare + 1)));
        else
            assign(runner, names.items[i], array->items.items[i < star ? i : i + spare]);
}

static bool chooses_function(const Syntax *statement) {
    const Syntax *call = statement->kind == SYNTAX_EXPRESSION ? statement->left : NULL;
    return call && call->kind == SYNTAX_CALL && is_method_of(call->left, "sch") &&
           strcmp(call->left->text, "work_on") == 0;
}

static void run(Runner *runner, SyntaxList statements) {
    SYNTAX_EACH (statement, statements) {
        if (runner->is_skipping && statement->kind != SYNTAX_DEF && !chooses_function(statement))
            continue;
        runner->ctx->span = statement->span;
        if (statement->kind == SYNTAX_ASSIGN && statement->right)
            assign(runner, statement->left, evaluate(runner, statement->right));
        else if (statement->kind == SYNTAX_EXPRESSION)
            evaluate(runner, statement->left);
        else if (statement->kind == SYNTAX_DEF) /* TVM prints a trace as one function. */
            run(runner, statement->body);
        else if (statement->kind != SYNTAX_PASS)
            ir_fail(runner->ctx, statement->span, "a schedule holds only steps and assignments");
    }
}

/* In a search, the Python functions of a file are alternatives. This keeps one of them. */
static SyntaxList choose_sketch(IrContext *ctx, SyntaxList statements, ScheduleSampler *sampler) {
    int count = 0, position = 0;
    SYNTAX_EACH (statement, statements)
        count += statement->kind == SYNTAX_DEF;
    if (count > 1)
        sampler->sketch = (int)choices_ask(&sampler->choices, SCHEDULE_SKETCH, SCHEDULE_POSITION, 0,
                                           candidates_between(ctx, 0, count - 1));
    SyntaxList kept = {0};
    SYNTAX_EACH (statement, statements)
        if (statement->kind != SYNTAX_DEF || position++ == sampler->sketch)
            VECTOR_PUSH(ctx->arena, &kept, statement);
    return kept;
}

const IrModule *schedule_file_run(IrContext *ctx, const IrModule *module, File file,
                                  ScheduleFileOptions options) {
    SyntaxList statements = schedule_file_parse(ctx, file);
    Runner runner = {.ctx = ctx, .editor = ir_edit_module(ctx, module), .options = options};
    run(&runner, options.sampler ? choose_sketch(ctx, statements, options.sampler) : statements);
    finish_function(&runner);
    return ir_editor_finish(&runner.editor);
}

const IrModule *schedule_file_apply(IrContext *ctx, const IrModule *module, const char *file_name,
                                    const char *text, size_t length, bool strict_float) {
    return schedule_file_run(ctx, module, (File){file_name, text, length},
                             (ScheduleFileOptions){strict_float});
}
