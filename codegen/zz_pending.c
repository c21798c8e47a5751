/* Keeps irc linking until code generation arrives; the archive lists this last.
 */
#include <stdio.h>
#include <stdlib.h>

__attribute__((weak)) void codegen_compile(void) { exit(puts("codegen is not written yet") > 0); }
