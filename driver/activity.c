#include "driver/activity.h"

#include <stdlib.h>

/* These are global because a signal handler reads them, and it takes no argument. */
static Activity current;
static void (*reporter)(const char *reason);

Activity activity_enter(Activity activity) {
    Activity outer = current;
    current = activity;
    return outer;
}

Activity activity_current(void) { return current; }

void activity_set_reporter(void (*report)(const char *reason)) { reporter = report; }

_Noreturn void activity_report_bug(const char *reason) {
    if (reporter)
        reporter(reason);
    abort();
}
