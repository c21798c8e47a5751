#include "passes/plan/decoding.h"

#include "ir/attribute.h"
#include "passes/plan/cost/cost.h"
#include "passes/plan/plan.h"

/* A smaller weight saves too few bytes to repay its decoding. */
enum { SMALLEST_NARROW_WEIGHT = 1 << 12 };
/* A norm or a softmax reads each element this often. */
enum { MOST_READS = 3 };

/* The pipeline's one reduction, if that combines two operands. Or else NULL. */
static const Stage *only_product(IrContext *ctx, const Pipeline *pipeline) {
    const Stage *product = NULL;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (stage->init && (product || !contraction_combines_operands(ctx, stage)))
            return NULL;
        product = stage->init ? stage : product;
    }
    return product;
}

/* Whether the pipeline reads the buffer only as a product's operand, or at indices from memory. */
static bool multiplies_or_looks_up(IrContext *ctx, const Pipeline *pipeline,
                                   const IrBuffer *buffer) {
    const Stage *product = only_product(ctx, pipeline);
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, buffer))
            if (stage != product && ir_is_pure(ir_array(ctx, load->indices)))
                return false;
    return true;
}

static bool reads_sparingly(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder) {
    double reads = 0;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (window_is_padding(stage) || (stage->init && contraction_combines_operands(ctx, stage)))
            return false;
        reads += stage_loads(ctx, stage, decoder->output).count * cost_evaluations(ctx, stage);
    }
    return reads <= MOST_READS * size_estimate(ctx, decoder->spatial);
}

/* A product converts narrow floats as it loads or packs them. A window would do so for each tap. */
static bool takes_narrow_floats(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder) {
    const IrNode *stored = operand_narrow(decoder->value);
    bool has_product = false;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (window_slides(ctx, stage, stage->value, stage->spatial))
            return false;
        has_product |= stage->init && contraction_combines_operands(ctx, stage);
    }
    return has_product && ir_as_load(stored) && dtype_is_float(ir_dtype(stored));
}

bool plan_takes_decoder(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder,
                        bool is_weight) {
    if (!is_weight)
        return reads_sparingly(ctx, pipeline, decoder) ||
               takes_narrow_floats(ctx, pipeline, decoder);
    return size_estimate(ctx, decoder->spatial) >= SMALLEST_NARROW_WEIGHT &&
           multiplies_or_looks_up(ctx, pipeline, decoder->output);
}

bool plan_is_integer_product(const Scheduler *scheduler, const Pipeline *pipeline) {
    const Stage *product = only_product(scheduler->ctx, pipeline);
    return product && plan_sums_integers(scheduler, product, &(QuantizedProduct){0});
}
