/* The intrinsics that spread a matrix over a warp as ldmatrix and mma.sync do. Four neighbouring
 * lanes hold 16 bytes of one row, and each further four bytes of a lane belong to another block of
 * 8 such rows. A `lane` here is that of a vector, and a member is a thread of the warp. */
#include "ir/interp/program.h"

#include "ir/interp/scalar.h"

enum { ROWS = 8, MEMBERS_IN_ROW = 4 };

static Scalar read_member(Frame *frame, const Term *term, int operand, int member, int lane) {
    Frame *other = interp_warp_neighbour(frame, member);
    if (!other)
        ir_fail(frame->machine->ctx, term->span, "T.%s needs all the threads of a warp",
                ir_as_intrinsic(term->node)->name);
    return interp_lane(other, term->operands[operand], lane);
}

Scalar interp_load_matrices(Frame *frame, const Term *term, int lane) {
    int member = interp_warp_lane(frame), in_word = 32 / term->dtype.bits;
    int row = member / MEMBERS_IN_ROW, column = member % MEMBERS_IN_ROW * in_word + lane % in_word;
    bool is_transposed = interp_decide(frame, term->operands[2], 0);
    return read_member(frame, term, 1, lane / in_word * ROWS + (is_transposed ? column : row),
                       is_transposed ? row : column);
}

/* The words of the left operand go down and then across. The right one lies by columns. */
Scalar interp_warp_product(Frame *frame, const Term *term, int lane) {
    int member = interp_warp_lane(frame), in_word = 32 / term->operands[1]->dtype.bits;
    int lines[] = {member / MEMBERS_IN_ROW, member % MEMBERS_IN_ROW * 2 + lane % 2};
    Scalar sum = interp_lane(frame, term->operands[3], lane);
    for (int k = 0; k < 2 * MEMBERS_IN_ROW * in_word; k++) {
        int half = k / in_word / MEMBERS_IN_ROW, words[] = {2 * half + lane / 2, half};
        Scalar factors[2];
        for (int i = 0; i < 2; i++)
            factors[i] =
                scalar_cast(term->dtype, term->operands[i + 1]->dtype,
                            read_member(frame, term, i + 1,
                                        lines[i] * MEMBERS_IN_ROW + k / in_word % MEMBERS_IN_ROW,
                                        words[i] * in_word + k % in_word));
        sum = scalar_binary(IR_ADD, term->dtype, sum,
                            scalar_binary(IR_MUL, term->dtype, factors[0], factors[1]));
    }
    return sum;
}
