/* Reports a bug in irc: says where it happened, saves what replays it, and exits with 70. */
#ifndef IRC_CMD_CRASH_H
#define IRC_CMD_CRASH_H

/* Turns fatal signals, and bugs that the driver finds, into reports. Call it on the thread that
 * runs the command. `program` is irc's name in the command that replays a crash. */
void crash_install(const char *program);

#endif
