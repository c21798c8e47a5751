/* Where the time of a call goes, kernel by kernel. */
#ifndef IRC_CMD_PROFILE_H
#define IRC_CMD_PROFILE_H

#include "codegen/codegen.h"

typedef struct Profile Profile;

Profile *profile_create(IrContext *ctx);
/* For CodegenOptions. */
const KernelObserver *profile_observer(const Profile *profile);
/* Forgets the calls so far. */
void profile_reset(Profile *profile);
/* Prints a table of the kernels, slowest first, as means over `runs` calls of the function. */
void profile_print(const Profile *profile, const Target *target, int runs);

#endif
