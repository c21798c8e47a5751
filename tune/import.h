/* Reads the JSON database that TVM's MetaSchedule writes. */
#ifndef IRC_TUNE_IMPORT_H
#define IRC_TUNE_IMPORT_H

#include "tune/space.h"

/* `path` is the file of records, or the folder that holds it. Gives a space for each PrimFunc whose
 * buffers some records were tuned for. Fails if there is none. */
TuneSpaces tune_import(const PassContext *pass, const char *path);

#endif
