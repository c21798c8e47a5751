/* Buffers: giving them memory, and checking each access against both the shape and that memory. */
#include "ir/interp/program.h"

#include <string.h>

#include "ir/intrinsics/gpu.h"
#include "ir/print.h"
#include "ir/types/relation.h"

/* ---- Translation ---- */

static IrList sizes_of(IrContext *ctx, const IrBuffer *buffer) {
    IrList sizes = ir_list_concat(ctx, buffer->shape, buffer->strides);
    return buffer->offset ? ir_list_append(ctx, sizes, buffer->offset) : sizes;
}

View *interp_start_view(Translation *translation, const IrBuffer *buffer, bool binds) {
    Arena *arena = translation->machine->scratch;
    IrList sizes = sizes_of(translation->machine->ctx, buffer);
    View *view = ARENA_NEW(arena, View);
    *view = (View){.buffer = buffer,
                   .rank = buffer->shape.count,
                   .slot = interp_new_slots(translation, 1 + 2 * buffer->shape.count),
                   .element_size = dtype_bytes(buffer->dtype),
                   .binds = ARENA_ARRAY(arena, bool, sizes.count + 1)};
    VECTOR_PUSH(arena, &translation->program->pointer_slots, view->slot);
    if (!map_has(&translation->slots, buffer->data))
        interp_define(translation, &buffer->data->node);
    view->data_slot = (int)map_get_int(&translation->slots, buffer->data) - 1;
    for (int i = 0; binds && i < sizes.count; i++) {
        const IrNode *size = sizes.items[i];
        const IrNode *symbol = ir_as_cast(size) ? ir_as_cast(size)->value : size;
        view->binds[i] = ir_as_var(symbol) && !map_has(&translation->slots, symbol);
        if (view->binds[i])
            interp_define(translation, symbol);
    }
    return view;
}

const View *interp_finish_view(Translation *translation, View *view) {
    view->sizes = interp_terms(translation, sizes_of(translation->machine->ctx, view->buffer));
    map_put(translation->machine->scratch, &translation->views, view->buffer, view);
    return view;
}

/* ---- Access ---- */

static Scalar *shape_of(const Frame *frame, const View *view) {
    return frame->slots + view->slot + 1;
}

static Scalar *strides_of(const Frame *frame, const View *view) {
    return shape_of(frame, view) + view->rank;
}

static const char *show_shape(const Frame *frame, const View *view) {
    IrContext *ctx = frame->machine->ctx;
    IrVector shape = {0};
    for (int i = 0; i < view->rank; i++)
        ir_push(ctx, &shape, ir_int64(ctx, shape_of(frame, view)[i].integer));
    return ir_show_list(ctx, ir_finish(shape));
}

static _Noreturn void fail_access(Frame *frame, const Term *element, int lane, bool is_in_shape) {
    IrContext *ctx = frame->machine->ctx;
    const View *view = element->view;
    IrVector index = {0};
    for (int i = 0; i < view->rank; i++)
        ir_push(ctx, &index,
                ir_int64(ctx, interp_decide(frame, element->operands[i],
                                            lane / view->buffer->dtype.lanes)));
    ir_fail(ctx, element->span,
            is_in_shape ? "index %s of '%s', whose shape is %s, lies outside the memory behind it"
                        : "index %s is out of bounds for '%s', whose shape is %s",
            ir_show_list(ctx, ir_finish(index)), view->buffer->name, show_shape(frame, view));
}

/* An element of a buffer of vectors has lanes of its own, within each lane of the index. */
static inline Pointer locate(Frame *frame, const Term *element, int lane, bool *is_in_shape) {
    const View *view = element->view;
    const Scalar *shape = shape_of(frame, view), *strides = strides_of(frame, view);
    int width = view->buffer->dtype.lanes, part = 0;
    if (width > 1) {
        part = lane % width * (element->dtype.bits / 8);
        lane /= width;
    }
    uint64_t offset = 0;
    for (int i = 0; i < view->rank; i++) {
        uint64_t index = (uint64_t)interp_decide(frame, element->operands[i], lane);
        *is_in_shape &= index < (uint64_t)shape[i].integer;
        offset += index * (uint64_t)strides[i].integer;
    }
    return (Pointer)((uint64_t)frame->slots[view->slot].integer +
                     offset * (uint64_t)view->element_size + (uint64_t)part);
}

Pointer interp_address(Frame *frame, const Term *element, int lane) {
    return locate(frame, element, lane, &(bool){true});
}

/* Returns an address that is safe to access, or 0 for a lane that the mask turns off. */
static inline Pointer reach(Frame *frame, const Term *element, int lane) {
    const Term *mask = element->operands[element->view->rank];
    if (mask && !interp_decide(frame, mask, lane))
        return 0;
    bool is_in_shape = true;
    Pointer pointer = locate(frame, element, lane, &is_in_shape);
    Pointer data = frame->slots[element->view->data_slot].integer;
    if (!is_in_shape || (pointer ^ data) >> POINTER_OFFSET_BITS ||
        !interp_holds(frame->machine, pointer, element->dtype.bits / 8))
        fail_access(frame, element, lane, is_in_shape);
    return pointer;
}

Pointer interp_checked_address(Frame *frame, const Term *element) {
    return reach(frame, element, 0);
}

static Scalar evaluate_load(Frame *frame, const Term *element, int lane) {
    Pointer pointer = reach(frame, element, lane);
    return pointer ? interp_read(frame->machine, pointer, element->dtype) : scalar_integer(0);
}

void interp_store(Frame *frame, const Term *element, const Scalar *lanes) {
    if (element->lanes == 1) {
        Pointer pointer = reach(frame, element, 0);
        if (pointer)
            interp_write(frame->machine, pointer, element->dtype, lanes[0]);
        return;
    }
    /* A lane that is stored may be one that a later lane's index or mask reads. */
    Pointer pointers[element->lanes];
    for (int lane = 0; lane < element->lanes; lane++)
        pointers[lane] = reach(frame, element, lane);
    for (int lane = 0; lane < element->lanes; lane++)
        if (pointers[lane])
            interp_write(frame->machine, pointers[lane], element->dtype, lanes[lane]);
}

const Term *interp_element(Translation *translation, const IrLoad *load) {
    DType dtype = ir_dtype(&load->node);
    if (!dtype_is_computable(dtype_element(dtype)))
        ir_fail(translation->machine->ctx, translation->span, "irc cannot compute with %s",
                dtype_name(translation->machine->scratch, dtype));
    Term *term = ARENA_NEW(translation->machine->scratch, Term);
    *term = (Term){.evaluate = evaluate_load,
                   .node = &load->node,
                   .span = translation->span,
                   .dtype = dtype_element(dtype),
                   .lanes = dtype.lanes,
                   .operands = interp_terms(translation, load->indices),
                   .view = map_get(&translation->views, load->buffer)};
    IR_ASSERT(term->view);
    if (translation->step)
        translation->step->uses_shared |= ir_is_shared(load->buffer);
    term->operands[load->indices.count] = interp_term(translation, load->mask);
    return term;
}

/* ---- Giving a view its memory ---- */

static int offset_position(const View *view) { return view->rank + view->buffer->strides.count; }

static void bind_size(Frame *frame, const View *view, int position, int64_t value) {
    const Term *size = view->sizes[position];
    if (view->binds[position])
        frame->slots[(size->evaluate ? size->operands[0] : size)->slot] = scalar_integer(value);
}

/* Evaluates the layout that the buffer declares, over the memory at its `data`. */
static void open_view(Frame *frame, const View *view) {
    Scalar *shape = shape_of(frame, view), *strides = strides_of(frame, view);
    uint64_t compact = 1;
    for (int i = view->rank - 1; i >= 0; i--) {
        shape[i].integer = interp_decide(frame, view->sizes[i], 0);
        if (shape[i].integer < 0)
            ir_fail(frame->machine->ctx, view->sizes[i]->span,
                    "dimension %d of '%s' has the negative extent %lld", i, view->buffer->name,
                    (long long)shape[i].integer);
        strides[i].integer = view->buffer->strides.count
                                 ? interp_decide(frame, view->sizes[view->rank + i], 0)
                                 : (int64_t)compact;
        compact *= (uint64_t)shape[i].integer;
    }
    const Term *offset = view->sizes[offset_position(view)];
    uint64_t skipped = offset ? (uint64_t)interp_decide(frame, offset, 0) : 0;
    frame->slots[view->slot].integer = (Pointer)((uint64_t)frame->slots[view->data_slot].integer +
                                                 skipped * (uint64_t)view->element_size);
}

void interp_declare(Frame *frame, const Step *step) { open_view(frame, step->view); }

void interp_allocate_view(Frame *frame, const Step *step) {
    Machine *machine = frame->machine;
    const View *view = step->view;
    frame->slots[view->data_slot] = scalar_integer(0);
    open_view(frame, view);
    int64_t shape[view->rank + 1], last = 0;
    for (int i = 0; i < view->rank; i++)
        shape[i] = shape_of(frame, view)[i].integer;
    int64_t size = interp_byte_count(machine, step->span, view->buffer->dtype, shape, view->rank);
    for (int i = 0; size && i < view->rank; i++)
        last += (shape[i] - 1) * strides_of(frame, view)[i].integer;
    if (size)
        size = frame->slots[view->slot].integer + (last + 1) * view->element_size;
    Pointer data = interp_allocate(machine, size);
    interp_memory(machine, data)->is_per_thread =
        strcmp(view->buffer->scope, "local") == 0 || ir_is_fragment(view->buffer);
    frame->slots[view->data_slot].integer = data;
    frame->slots[view->slot].integer += data;
}

/* The buffer takes the region's strides whether or not it declares them. */
void interp_match(Frame *frame, const Step *step) {
    const View *view = step->view, *source = step->other->view;
    int dropped = source->rank - view->rank;
    Pointer start = interp_address(frame, step->other, 0);
    Pointer data = view->buffer->offset ? frame->slots[source->data_slot].integer : start;
    int64_t extents[view->rank + 1];
    for (int i = 0; i < view->rank; i++) {
        extents[i] = interp_decide(frame, step->extents[dropped + i], 0);
        bind_size(frame, view, i, extents[i]);
        if (view->buffer->strides.count)
            bind_size(frame, view, view->rank + i, strides_of(frame, source)[dropped + i].integer);
    }
    if (view->buffer->offset)
        bind_size(frame, view, offset_position(view), (start - data) / view->element_size);
    frame->slots[view->data_slot] = scalar_integer(data);
    open_view(frame, view);
    frame->slots[view->slot].integer = start;
    for (int i = 0; i < view->rank; i++) {
        strides_of(frame, view)[i] = strides_of(frame, source)[dropped + i];
        if (shape_of(frame, view)[i].integer != extents[i])
            ir_fail(frame->machine->ctx, step->span,
                    "'%s' has the shape %s, but dimension %d of its region has the extent %lld",
                    view->buffer->name, show_shape(frame, view), i, (long long)extents[i]);
    }
}

static _Noreturn void fail_parameter(Frame *frame, const View *view, const IrType *tensor,
                                     const char *expected) {
    INTERP_FAIL(frame->machine, "parameter '%s' of '%s' %s, but its argument is %s",
                view->buffer->name, frame->program->function->name, expected,
                ir_show(frame->machine->ctx, &tensor->node));
}

static int64_t compact_stride(const IrType *tensor, int axis) {
    uint64_t stride = 1;
    for (int i = axis + 1; i < tensor->rank; i++)
        stride *= (uint64_t)ir_as_int(tensor->shape.items[i])->value;
    return (int64_t)stride;
}

void interp_bind_parameter(Frame *frame, const View *view, Pointer data, const IrType *tensor) {
    IrContext *ctx = frame->machine->ctx;
    frame->slots[view->data_slot] = scalar_integer(data);
    if (!tensor)
        return;
    if (tensor->rank != view->rank || !dtype_equal(tensor->dtype, view->buffer->dtype))
        fail_parameter(
            frame, view, tensor,
            arena_format(ctx->arena, "is %s",
                         ir_show(ctx, IR_NODE(ir_parameter_type(ctx, &view->buffer->node)))));
    for (int i = 0; i < view->rank; i++)
        bind_size(frame, view, i, ir_as_int(tensor->shape.items[i])->value);
    for (int i = 0; i < view->buffer->strides.count; i++)
        bind_size(frame, view, view->rank + i, compact_stride(tensor, i));
}

void interp_check_parameter(Frame *frame, const View *view, const IrType *tensor) {
    open_view(frame, view);
    for (int i = 0; tensor && i < view->rank; i++) {
        int64_t extent = shape_of(frame, view)[i].integer;
        if (!ir_is_int(tensor->shape.items[i], extent))
            fail_parameter(
                frame, view, tensor,
                arena_format(frame->machine->scratch, "has the shape %s", show_shape(frame, view)));
        if (extent > 1 && strides_of(frame, view)[i].integer != compact_stride(tensor, i))
            fail_parameter(frame, view, tensor, "has strides that no compact tensor has");
    }
}
