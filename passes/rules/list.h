/* The CPU's rules, in the order that they are offered a stage. Define RULE(name) and include. */

RULE(elementwise) /* Takes every map, so the rest see only reductions. */
RULE(dots)
RULE(contraction)
RULE(reduce) /* Takes all that is left. */
