/* The ways in which `irc reduce` makes a module smaller. They need not keep its meaning, nor even
 * keep it well-formed: the caller verifies each result. */
#ifndef IRC_DRIVER_SHRINK_H
#define IRC_DRIVER_SHRINK_H

#include "ir/node.h"

/* A way applies at some sites of a module, which it numbers from zero. */
typedef struct {
    int way;
    int begin, end; /* The sites to apply it at. */
    int site_count; /* Set by `shrink_module`. */
} ShrinkRequest;

/* The ways are numbered from zero, those that remove the most first. */
int shrink_way_count(void);
const IrModule *shrink_module(IrContext *ctx, const IrModule *module, ShrinkRequest *request);

#endif
