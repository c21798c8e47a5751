/* Random pipelines of stencils, compiled with bounds checks, against the interpreter. Most are
 * given random places and tiles, and some run on the simulated GPU. IRC_TEST_CASES sets the number
 * of seeds, and IRC_FIRST_SEED the first; it also shows each pipeline. */
#include <stdlib.h>

#include "codegen/target.h"
#include "driver/inputs.h"
#include "ir/graph.h"
#include "passes/rules/auto_schedule.h"
#include "passes/rules/gpu/auto_schedule.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)

typedef struct {
    const char *name, *height, *width;
} Image;

typedef struct {
    uint64_t seed;
    const char *before, *after; /* The extents of a small axis on either side, or "". */
    VECTOR(Image) images;
    Text buffers, parameters, body;
} Writer;

static int pick(Writer *writer, int low, int high) {
    return (int)test_random(&writer->seed, low, high);
}

static const char *shape_of(const Writer *writer, Image image) {
    return FORMAT("%s%s, %s%s", writer->before, image.height, image.width, writer->after);
}

static const char *element(const Writer *writer, Image image, const char *y, const char *x) {
    return FORMAT("%s[%s%s, %s%s]", image.name, *writer->before ? "c, " : "", y, x,
                  *writer->after ? ", c" : "");
}

typedef enum { CLAMP, MIRROR, GUARD, WRAP } Boundary;

static const char *inside(Boundary boundary, const char *index, const char *extent) {
    const char *clamped = FORMAT("T.max(T.min(%s, %s - 1), 0)", index, extent);
    if (boundary == MIRROR)
        return FORMAT("T.Select(%s < 0, T.min(-(%s), %s - 1), %s)", index, index, extent, clamped);
    return boundary == CLAMP  ? clamped
           : boundary == WRAP ? FORMAT("(%s) %% (%s)", index, extent)
                              : index;
}

static const char *tap(const Writer *writer, Boundary boundary, Image image, const char *y,
                       const char *x) {
    const char *load =
        element(writer, image, inside(boundary, y, image.height), inside(boundary, x, image.width));
    if (boundary != GUARD)
        return load;
    return FORMAT("T.if_then_else(0 <= %s and %s < %s and %s > -1 and %s <= %s - 1, %s, "
                  "T.float32(0.5))",
                  y, y, image.height, x, x, image.width, load);
}

/* `terms` holds the extents of the reduce axes r and s, or is NULL. */
static void add_stage(Writer *writer, Image image, const char *terms, const char *value) {
    const char *axes = FORMAT("%sy, x%s%s", *writer->before ? "c, " : "",
                              *writer->after ? ", c" : "", terms ? ", r, s" : "");
    const char *loops = FORMAT("%siy, ix%s%s", *writer->before ? "ic, " : "",
                               *writer->after ? ", ic" : "", terms ? ", jr, js" : "");
    const char *target = element(writer, image, "y", "x");
    text_format(&writer->body,
                "    for %s in T.grid(%s%s):\n        with T.block('%s'):\n"
                "            %s = T.axis.remap('SS%s%s', [%s])\n",
                loops, shape_of(writer, image), terms ? terms : "", image.name, axes,
                *writer->before || *writer->after ? "S" : "", terms ? "RR" : "", loops);
    if (terms)
        text_format(&writer->body,
                    "            with T.init():\n                %s = T.float32(1)\n", target);
    value = !terms               ? value
            : pick(writer, 0, 2) ? FORMAT("%s + %s * T.float32(0.125)", target, value)
                                 : FORMAT("T.max(%s, %s)", target, value);
    text_format(&writer->body, "            %s = %s\n", target, value);
    VECTOR_PUSH(ctx->arena, &writer->images, image);
}

static const char *random_taps(Writer *writer, Image source, const char *y, const char *x) {
    Boundary boundary = (Boundary)pick(writer, 0, pick(writer, 0, 3) ? GUARD : WRAP);
    const char *sum = "T.Cast('float32', x % 3)";
    for (int i = 0, count = pick(writer, 1, 4); i < count; i++)
        sum = FORMAT("%s * T.float32(0.5) + %s", sum,
                     tap(writer, boundary, source, FORMAT("%s + %d", y, pick(writer, -2, 2)),
                         FORMAT("%s + %d", x, pick(writer, -3, 3))));
    return sum;
}

static void add_random_stage(Writer *writer, const char *name) {
    Image last = writer->images.items[writer->images.count - 1], image = last;
    Image other = writer->images.items[pick(writer, 0, writer->images.count - 1)];
    image.name = name;
    switch (pick(writer, 0, 9)) {
    case 0:
        image.height = FORMAT("(%s + 1) // 2", last.height);
        image.width = FORMAT("(%s + 1) // 2", last.width);
        add_stage(writer, image, NULL, random_taps(writer, last, "y * 2", "x * 2"));
        break;
    case 1:
        image.height = FORMAT("(%s) * 2", last.height);
        add_stage(writer, image, NULL,
                  random_taps(writer, last, "y // 2", pick(writer, 0, 1) ? "x" : "(x + 1) // 2"));
        break;
    case 2:
        image.width = FORMAT("T.max(%s - 2, 1)", last.width);
        add_stage(writer, image, ", 1, 3", tap(writer, CLAMP, last, "y + r", "x + s"));
        break;
    case 3:
        add_stage(writer, image, pick(writer, 0, 3) ? ", 3, 2" : ", 5, 11",
                  tap(writer, (Boundary)pick(writer, 0, GUARD), last, "y + r - 1", "x - s + 1"));
        break;
    case 4:
        add_stage(writer, image, NULL,
                  FORMAT("%s - %s", element(writer, last, "y", "x"),
                         tap(writer, CLAMP, other, pick(writer, 0, 1) ? "x" : "0", "y")));
        break;
    case 5:
    case 6:
        add_stage(writer, image, NULL,
                  FORMAT("%s * T.float32(0.25) * (%s)", element(writer, last, "y", "x"),
                         random_taps(writer, other, "y", "x")));
        break;
    default:
        add_stage(writer, image, NULL, random_taps(writer, last, "y", "x"));
    }
}

static void add_parameter(Writer *writer, Image image) {
    text_format(&writer->parameters, "%s_handle: T.handle, ", image.name);
    text_format(&writer->buffers, "    %s = T.match_buffer(%s_handle, (%s))\n", image.name,
                image.name, shape_of(writer, image));
}

static const char *random_pipeline(Writer *writer, int height, int width) {
    int layout = pick(writer, 0, 5);
    writer->before = layout == 0 ? "2, " : layout == 1 ? "5, " : "";
    writer->after = layout == 2 ? ", 3" : "";
    Image input = {"image", pick(writer, 0, 1) ? "h" : FORMAT("%d", height),
                   pick(writer, 0, 1) ? "w" : FORMAT("%d", width)};
    VECTOR_PUSH(ctx->arena, &writer->images, input);
    add_parameter(writer, input);
    Text temporaries = {.arena = ctx->arena};
    for (int i = 0, count = pick(writer, 2, 5); i < count; i++) {
        add_random_stage(writer, FORMAT("stage%d", i));
        Image image = writer->images.items[i + 1];
        if (i == count - 1 || !pick(writer, 0, 9))
            add_parameter(writer, image);
        else
            text_format(&temporaries, "    %s = T.alloc_buffer((%s))\n", image.name,
                        shape_of(writer, image));
    }
    const char *dtype = pick(writer, 0, 1) ? "int32" : "int64";
    return FORMAT("@T.prim_func\ndef main(%s):\n    h, w = T.%s(), T.%s()\n%s%s%s",
                  text_string(&writer->parameters), dtype, dtype, text_string(&writer->buffers),
                  text_string(&temporaries), text_string(&writer->body));
}

static Decisions random_decisions(Writer *writer) {
    static const struct {
        const char *name;
        int most;
    } choices[] = {{"place_stage.where", 3},
                   {"tile_stencil.rows", 8},
                   {"tile_stencil.columns", 40},
                   {"tile_stencil.vectors", 2}};
    Decisions wanted = {0};
    VECTOR_EACH (const Image, image, writer->images)
        for (int i = 0; i < COUNT_OF(choices); i++)
            VECTOR_PUSH(
                ctx->arena, &wanted,
                (Decision){ir_intern(ctx, image->name), ir_intern(ctx, choices[i].name),
                           pick(writer, i == 0 && pick(writer, 0, 1) ? 2 : 0, choices[i].most)});
    return wanted;
}

static const IrModule *with_random_schedule(Writer *writer, const IrModule *module,
                                            const Target *target) {
    const IrPrimFunc *kernel = ir_as_prim_func(module->functions.items[0]);
    PassContext pass = {.ctx = ctx, .target = target, .module = module};
    AutoScheduler scheduler = auto_scheduler_create(&pass);
    Choices choices = {ctx, random_decisions(writer)};
    IrModuleEditor editor = ir_edit_module(ctx, module);
    ir_editor_put(
        &editor,
        target->gpu
            ? gpu_schedule_kernel(&scheduler, kernel, false, &choices)
            : auto_schedule_trace(&scheduler, kernel, choices.wanted, AUTO_EVERYTHING).result);
    return ir_editor_finish(&editor);
}

START_TEST(random_pipeline_matches_the_interpreter) {
    Writer writer = {(uint64_t)_i << 20, .buffers = {ctx->arena}, .parameters = {ctx->arena},
                     .body = {ctx->arena}};
    int height = pick(&writer, 1, 24), width = pick(&writer, pick(&writer, 0, 5) ? 32 : 1, 110);
    const char *text = random_pipeline(&writer, height, width);
    if (getenv("IRC_FIRST_SEED"))
        fprintf(stderr, "# seed %d: h=%d,w=%d\n%s", _i, height, width, text);
    const IrModule *module = test_parse(text);
    Target target = target_parse(ctx, _i % 4 == 3 ? "cuda-sim" : "llvm");
    target.vector_bytes = 16 << pick(&writer, 0, 2);
    target.level1_bytes = 1024 << pick(&writer, 0, 5);
    target.level2_bytes = target.level1_bytes * 2;
    InputSettings settings = {0};
    VECTOR_PUSH(ctx->arena, &settings.dimensions, FORMAT("h=%d", height));
    VECTOR_PUSH(ctx->arena, &settings.dimensions, FORMAT("w=%d", width));
    if (pick(&writer, 0, 1))
        ctx->size_hints = settings.dimensions;
    IrEntryPoint entry = ir_entry_point(ctx, module, module->functions.items[0]);
    const Tensor *const *inputs = inputs_gather(ctx, &settings, NULL, &entry);
    const IrModule *lowered = test_apply_passes_for(
        &target, pick(&writer, 0, 3) ? with_random_schedule(&writer, module, &target) : module,
        "default");
    CodegenOptions code = {.target = &target, .prefix = "stencil", .check_bounds = true};
    test_assert_close(test_run_compiled(module, lowered, &code, inputs),
                      test_run(module, "main", inputs));
}
END_TEST

void add_tests(TCase *tests) {
    int first = test_setting("IRC_FIRST_SEED", 0);
    tcase_add_loop_test(tests, random_pipeline_matches_the_interpreter, first,
                        first + test_setting("IRC_TEST_CASES", 12));
}
