#include "tune/json.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void release(void *value) { json_decref(value); }

json_t *tune_json_own(Arena *arena, json_t *value) {
    arena_defer(arena, release, value);
    return value;
}

const char *tune_json_line(IrContext *ctx, Arena *arena, json_t *object) {
    char *text = json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(object);
    if (!text)
        ir_fail(ctx, IR_NO_SPAN, "tuning needs names and options that are valid UTF-8");
    const char *line = arena_format(arena, "%s\n", text);
    free(text);
    return line;
}

const char *tune_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double tune_json_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

json_t *tune_json_of_numbers(const double *numbers, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, json_real(fmin(numbers[i], DBL_MAX / 2)));
    return array;
}

json_t *tune_json_of_decisions(Decisions decisions, bool with_candidates) {
    json_t *rows = json_array();
    VECTOR_EACH (const Decision, decision, decisions) {
        json_t *candidates = with_candidates ? json_array() : NULL;
        for (int i = 0; candidates && i < decision->candidates.count; i++)
            json_array_append_new(candidates, json_integer(decision->candidates.items[i]));
        json_array_append_new(rows, json_pack("[s s I o*]", decision->block, decision->name,
                                              (json_int_t)decision->value, candidates));
    }
    return rows;
}

bool tune_json_to_decisions(IrContext *ctx, const json_t *rows, Decisions *out) {
    *out = (Decisions){0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *candidates = json_array_get(row, 3);
        const char *block, *name;
        json_int_t value;
        if (json_unpack(row, "[s s I]", &block, &name, &value) != 0 || !strchr(name, '.'))
            return false;
        Decision decision = {ir_intern(ctx, block), ir_intern(ctx, name), value};
        for (size_t j = 0; j < json_array_size(candidates); j++)
            VECTOR_PUSH(ctx->arena, &decision.candidates,
                        json_integer_value(json_array_get(candidates, j)));
        VECTOR_PUSH(ctx->arena, out, decision);
    }
    return json_is_array(rows);
}
