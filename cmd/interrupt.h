/* Says why a command stops at Ctrl-C, a kill or a closed pipe. */
#ifndef IRC_CMD_INTERRUPT_H
#define IRC_CMD_INTERRUPT_H

/* Call it on the thread that runs the command. While that thread blocks signals, as it does to
 * replace files, nothing stops the process. irc still dies of the signal, as shells expect. */
void interrupt_install(void);

#endif
