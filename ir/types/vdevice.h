/* A module's virtual devices. A tensor's type names one as "cuda:1", the second of its kind, or as
 * "vdevice:1", the second of all. */
#ifndef IRC_IR_TYPES_VDEVICE_H
#define IRC_IR_TYPES_VDEVICE_H

#include "ir/node.h"

/* Names the virtual device for the hint of an R.hint_on_device, or returns NULL if there is none.
 */
const char *ir_hinted_vdevice(IrContext *ctx, const IrModule *module, const IrNode *hint);
/* DLPack's number for the kind of the device that a type names; 0 for none or an unknown one. */
int ir_vdevice_type(IrContext *ctx, const IrModule *module, const char *name);

#endif
