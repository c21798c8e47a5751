/* An undirected graph over nodes, held in a Map, and labels that spread through it. */
#ifndef IRC_PASSES_GRAPH_LINKS_H
#define IRC_PASSES_GRAPH_LINKS_H

#include "ir/node.h"

void graph_link(IrContext *ctx, Map *links, const IrNode *a, const IrNode *b);
/* Gives each node without a label that of the nearest one that has one, if there is any. */
void graph_spread_labels(IrContext *ctx, const Map *links, Map *labels);

#endif
