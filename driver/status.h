/* The exit statuses of irc. */
#ifndef IRC_DRIVER_STATUS_H
#define IRC_DRIVER_STATUS_H

typedef enum { STATUS_SUCCESS, STATUS_FAILURE, STATUS_USAGE, STATUS_BUG = 70 } ExitStatus;

#endif
