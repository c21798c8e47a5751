/* Every pass, in the order that `irc opt --list-passes` shows. Define PASS(name) and include. */

/* Graph clean-up and rewrites. */

/* Legalization and fusion. */

/* Scheduling. */

/* Weights and memory. */

/* Lowering of loops. */
