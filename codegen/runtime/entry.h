/* What the files behind a module's C functions share. */
#ifndef IRC_CODEGEN_RUNTIME_ENTRY_H
#define IRC_CODEGEN_RUNTIME_ENTRY_H

#include "codegen/runtime/runtime.h"

/* Steps through the spelling of a signature, with its tensors and their names. */
typedef struct {
    Worker *worker;
    const char *spelling;
    void **tensors;
    const char *const *names;
} Reader;

/* entry.c */
int64_t irc_count_tensors(const char *spelling);
/* Starts to read as many tensors as three spellings have. */
Reader irc_open_call(Worker *worker, const Entry *entry, void **tensors, const char *inputs,
                     const char *weights, const char *results);
void irc_check_device(Worker *worker, const DLTensor *tensor, const char *name);
Value *irc_read_tensor(Worker *worker, const DLTensor *tensor, const char *name);
Value *irc_read_compact_tensor(Worker *worker, const DLTensor *tensor, const char *name);
Value *irc_read_tuple(Reader *reader, const char *spelling);
/* Reads the original weights, and transforms them. */
Value *irc_read_weights(Reader *reader, const Entry *entry);

/* Reads the inputs, and adds the tensors of `state` if the function has any. */
Value *irc_read_inputs(Reader *reader, const Entry *entry, State *state);

/* state.c */
/* A tuple of the state's tensors. A new state takes its sizes from the `inputs`. */
Value *irc_state_open(Worker *worker, const Entry *entry, State *state, void *const *inputs);
/* Copies the call's `results` for the state to memory that it does not use yet. This may fail. */
void irc_state_stage(Worker *worker, Value *const *results);
/* Makes those the state. */
void irc_state_commit(Worker *worker, Value *const *results);

/* results.c */
/* Calls the function, and delivers its results to the reader's remaining tensors. */
void irc_finish_call(Reader *reader, const Entry *entry, Value *arguments);

#endif
