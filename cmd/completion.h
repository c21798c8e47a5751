/* Completion of irc's commands, options and values in bash. */
#ifndef IRC_CMD_COMPLETION_H
#define IRC_CMD_COMPLETION_H

#include "cmd/command.h"

void completion_print(const Command *const *commands, int count);

#endif
