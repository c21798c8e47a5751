/* Packing lifetimes into one block of memory: no overlap, and little waste. */
#include "passes/graph/memory/interval_packing.h"

#include "ir/traversal/rewrite.h"
#include "passes/graph/memory/symbolic_packing.h"
#include "tests/test.h"

static int64_t largest_live_sum(const PackedBlock *blocks, int count) {
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        int64_t live = 0;
        for (int j = 0; j < count; j++)
            if (blocks[j].first <= blocks[i].first && blocks[i].first <= blocks[j].last)
                live += blocks[j].size;
        largest = live > largest ? live : largest;
    }
    return largest;
}

static void check_packing(const PackedBlock *blocks, int count, int64_t total) {
    for (const PackedBlock *a = blocks; a < blocks + count; a++) {
        ck_assert(a->offset >= 0 && a->offset % 64 == 0 && a->offset + a->size <= total);
        for (const PackedBlock *b = blocks; b < a; b++)
            if (b->last >= a->first && a->size > 0 && b->size > 0 &&
                a->offset < b->offset + b->size && b->offset < a->offset + a->size)
                ck_abort_msg("blocks %td and %td overlap", b - blocks, a - blocks);
    }
}

START_TEST(a_chain_alternates_between_two_places) {
    PackedBlock blocks[6];
    for (int i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = (PackedBlock){.first = i, .last = i + 1, .size = 256};
    ck_assert_int_eq(pack_intervals(ctx->arena, blocks, COUNT_OF(blocks)), 512);
    check_packing(blocks, COUNT_OF(blocks), 512);
}
END_TEST

START_TEST(random_lifetimes_pack_within_a_quarter_of_the_bound) {
    uint64_t seed = (uint64_t)_i + 1;
    for (int trial = 0; trial < 20; trial++) {
        PackedBlock blocks[80];
        int count = (int)test_random(&seed, 1, COUNT_OF(blocks));
        for (int i = 0; i < count; i++) {
            int longest = test_random(&seed, 0, 4) == 0 ? 20 : 2;
            blocks[i] = (PackedBlock){.first = i, .last = i + (int)test_random(&seed, 0, longest)};
            blocks[i].size = 64 * test_random(&seed, 0, 7);
            blocks[i].size <<= test_random(&seed, 0, 6);
        }
        int64_t total = pack_intervals(ctx->arena, blocks, count);
        check_packing(blocks, count, total);
        ck_assert_int_le(4 * total, 5 * largest_live_sum(blocks, count));
    }
}
END_TEST

static int64_t value_at(const IrNode *expression, IrList symbols, IrList values) {
    return ir_int_or(ir_substitute_all(ctx, expression, symbols, values), -1);
}

START_TEST(symbolic_blocks_overlap_at_no_size) {
    uint64_t seed = (uint64_t)_i + 1;
    const IrNode *n = IR_NODE(ir_scalar_var(ctx, "n", DTYPE_INT64));
    const IrNode *m = IR_NODE(ir_scalar_var(ctx, "m", DTYPE_INT64));
    IrList symbols = IR_LIST(ctx, n, m);
    IrList units = IR_LIST(ctx, n, m, ir_int64(ctx, 1), ir_mul(ctx, n, n), ir_mul(ctx, n, m));
    Arith *arith = arith_create(ctx);
    arith_assume_shape(arith, symbols);
    SymbolicBlock blocks[30];
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = (SymbolicBlock){.first = i, .last = i + (int)test_random(&seed, 0, 6)};
        blocks[i].count = 64 * test_random(&seed, 0, 9);
        blocks[i].unit = (int)test_random(&seed, 0, units.count - 1);
    }
    const IrNode *total = pack_symbolic(ctx, arith, units, blocks, COUNT_OF(blocks));
    static const int sizes[] = {0, 1, 7, 1000};
    for (int trial = 0; trial < 16; trial++) {
        IrList values =
            IR_LIST(ctx, ir_int64(ctx, sizes[trial / 4]), ir_int64(ctx, sizes[trial % 4]));
        PackedBlock actual[COUNT_OF(blocks)];
        for (int i = 0; i < COUNT_OF(blocks); i++) {
            int64_t size = blocks[i].count * value_at(units.items[blocks[i].unit], symbols, values);
            actual[i] = (PackedBlock){blocks[i].first, blocks[i].last, size,
                                      value_at(blocks[i].offset, symbols, values)};
        }
        check_packing(actual, COUNT_OF(blocks), value_at(total, symbols, values));
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_chain_alternates_between_two_places);
    tcase_add_loop_test(tests, random_lifetimes_pack_within_a_quarter_of_the_bound, 0, 10);
    tcase_add_loop_test(tests, symbolic_blocks_overlap_at_no_size, 0, 20);
}
