/* The bytes in a line of the data cache, on every CPU that irc knows. */
#ifndef IRC_SUPPORT_CACHE_LINE_H
#define IRC_SUPPORT_CACHE_LINE_H

enum { CACHE_LINE = 64 };

#endif
