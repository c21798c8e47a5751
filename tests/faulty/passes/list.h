/* Stands in for passes/list.h in irc-faulty, the build that the debugging tools are tested on. */
#include_next "passes/list.h"

PASS(swap_subtraction)
PASS(lose_bindings)
PASS(trip_assertion)
PASS(overflow_stack)
PASS(stretch_tuned_loops)
