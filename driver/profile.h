/* Where the time of a call goes, kernel by kernel. */
#ifndef IRC_DRIVER_PROFILE_H
#define IRC_DRIVER_PROFILE_H

#include "codegen/codegen.h"

typedef struct Profile Profile;

Profile *profile_create(IrContext *ctx);
/* For CodegenOptions. */
const KernelObserver *profile_observer(const Profile *profile);
/* Forgets the calls so far. */
void profile_reset(Profile *profile);

/* The calls of one kernel with one set of sizes. */
typedef struct {
    const char *name;
    int64_t calls;
    double seconds; /* Of all the calls. */
    double operations,
        bytes; /* Of one call: its float operations, and the size of its arguments. */
} KernelProfile;
typedef VECTOR(KernelProfile) KernelProfiles;

/* The slowest comes first. */
KernelProfiles profile_kernels(const Profile *profile);

#endif
