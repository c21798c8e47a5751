/* Shares the blocks of a grid among the cores, if the first block shows that to be worth starting
 * threads for. A checked kernel keeps to one core, so that its report is always the same. */
#include "codegen/simulator/launch.h"

#include <pthread.h>

#include "support/clock.h"

enum { CORE_LIMIT = 64 };
static const double seconds_worth_a_core = 2e-3;

static void *run_remaining_blocks(void *state) {
    Launch *launch = state;
    block_run_below(launch, volume_of(launch->sizes.blocks));
    return NULL;
}

void launch_run(Launch *launch) {
    uint64_t blocks = volume_of(launch->sizes.blocks);
    pthread_t helpers[CORE_LIMIT];
    int count = 0;
    if (!launch->kernel->is_checked && launch->cores > 1 && blocks > 2) {
        double started = clock_seconds();
        block_run_below(launch, 1);
        double worthwhile = (clock_seconds() - started) * (double)blocks / seconds_worth_a_core;
        while (count < CORE_LIMIT && count + 1 < launch->cores && count + 1 < worthwhile &&
               pthread_create(&helpers[count], NULL, run_remaining_blocks, launch) == 0)
            count++;
    }
    run_remaining_blocks(launch);
    while (count)
        pthread_join(helpers[--count], NULL);
}
