/* The outline of a Python script: where its modules are, and which line gives each name its value.
 * It is made from tokens alone, so the code around the modules may be any Python at all. */
#ifndef IRC_PARSER_SCRIPT_H
#define IRC_PARSER_SCRIPT_H

#include "parser/syntax.h"

typedef struct ScriptBlock ScriptBlock;

typedef struct {
    const ScriptBlock *block;
    uint32_t position;
} ScriptPlace;

/* A decorated class, or a decorated function outside any such class. */
typedef struct {
    const Token *begin, *end, *name;
    ScriptPlace place;
    bool is_class;
} ScriptUnit;

/* One place where the script gives a name a value. */
typedef struct ScriptDefinition {
    const Token *name;
    const Token *begin, *end; /* The assignment, or NULL if only running the script could tell. */
    const char *import;       /* Or else the path that was imported under this name. */
    const ScriptBlock *block;
    const struct ScriptDefinition *previous; /* Of the same name and scope. */
} ScriptDefinition;

typedef struct {
    IrContext *ctx;
    TokenList scanned;
    VECTOR(ScriptUnit) units;
    bool imports_tirx;

} Script;

Script script_read(IrContext *ctx, const char *file_name, const char *text, size_t length);

/* The definition that holds at `place`, or NULL. One that only some runs of the script would
 * reach is returned without its assignment. */
const ScriptDefinition *script_find(const Script *script, const char *name, ScriptPlace place);

/* Returns the interned path `parent.name`, where `parent` may be NULL. Every way to reach one of
 * TVMScript's namespaces gives "T", "R" or "I". */
const char *script_path(IrContext *ctx, const char *parent, const char *name);

#endif
