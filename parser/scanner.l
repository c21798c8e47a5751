/* Matches the tokens of all of Python, since a script's other code must be stepped over. The whole
 * text is one buffer, so a token of many megabytes is matched in one pass. */
%top{
#include <string.h>

#include "parser/grammar.h"
#include "parser/token.h"
}

%option reentrant 8bit never-interactive nodefault warn
%option noyywrap noinput nounput noyyalloc noyyrealloc noyyfree
%option extra-type="TokenLayout *"

%{
#define YY_USER_ACTION yyextra->match = (IrSpan){yyextra->match.end, yyextra->match.end + yyleng};
#define ADD(kind) token_add(yyextra, kind)
%}

line_end    \r\n|\r|\n
tail        [\x80-\xBF]
/* Any character beyond ASCII, except spaces and the typographer's quotes and dashes. */
foreign     \xC2[\xA1-\xBF]|[\xC3-\xDF]{tail}|[\xE0\xE1\xE3-\xEE]{tail}{2}|\xE2[\x81-\xBF]{tail}|\xEF[\x80-\xBA\xBC-\xBF]{tail}|[\xF0-\xF4]{tail}{3}
letter      [A-Za-z_]|{foreign}
digits      [0-9](_?[0-9])*
exponent    [eE][-+]?{digits}
prefix      [rRbBuUfF]{0,2}
escape      \\(.|{line_end})

%%

" "|\xC2\xA0            token_add_blank(yyextra, false);
\t                      token_add_blank(yyextra, true);
\f|\xEF\xBB\xBF         /* A form feed and a byte-order mark have no width. */
\\[ \t]*{line_end}      /* The line goes on. */
{line_end}              token_end_line(yyextra);

"# from "("tvm.script import tirx"|"tvm.tirx"|"typing import TypeVar")[^\r\n]* {
                        yyextra->result.has_new_style_header = true; }
#[^\r\n]*               /* A comment. */

{prefix}\"([^"\\\r\n]|{escape})*\"                  |
{prefix}'([^'\\\r\n]|{escape})*'                    |
{prefix}\"{3}(\"{0,2}([^"\\]|{escape}))*\"{3}       |
{prefix}'{3}('{0,2}([^'\\]|{escape}))*'{3}          ADD(TOKEN_STRING);
{prefix}(\"|'|\"{3}|'{3})   ir_fail(yyextra->ctx, yyextra->match, "this string is never closed");

{digits}|0[xX](_?[0-9a-fA-F])+|0[oO](_?[0-7])+|0[bB](_?[01])+           ADD(TOKEN_INTEGER);
({digits}\.{digits}?|\.{digits}){exponent}?|{digits}{exponent}          ADD(TOKEN_REAL);

and                     ADD(TOKEN_AND);
as                      ADD(TOKEN_AS);
assert                  ADD(TOKEN_ASSERT);
break                   ADD(TOKEN_BREAK);
class                   ADD(TOKEN_CLASS);
continue                ADD(TOKEN_CONTINUE);
def                     ADD(TOKEN_DEF);
elif                    ADD(TOKEN_ELIF);
else                    ADD(TOKEN_ELSE);
False                   ADD(TOKEN_FALSE);
for                     ADD(TOKEN_FOR);
if                      ADD(TOKEN_IF);
in                      ADD(TOKEN_IN);
is                      ADD(TOKEN_IS);
lambda                  ADD(TOKEN_LAMBDA);
None                    ADD(TOKEN_NONE);
not                     ADD(TOKEN_NOT);
or                      ADD(TOKEN_OR);
pass                    ADD(TOKEN_PASS);
return                  ADD(TOKEN_RETURN);
True                    ADD(TOKEN_TRUE);
while                   ADD(TOKEN_WHILE);
with                    ADD(TOKEN_WITH);
{letter}({letter}|[0-9])*   ADD(TOKEN_NAME);

[(\[{]                  token_open_bracket(yyextra, *yytext);
")"                     token_close_bracket(yyextra, '(', ')');
"]"                     token_close_bracket(yyextra, '[', ']');
"}"                     token_close_bracket(yyextra, '{', '}');

([-+*/%&|^@]|"//"|"**"|"<<"|">>")=  ADD(TOKEN_UPDATE);
"**"                    ADD(TOKEN_POWER);
"//"                    ADD(TOKEN_FLOOR_DIVIDE);
"<<"                    ADD(TOKEN_SHIFT_LEFT);
">>"                    ADD(TOKEN_SHIFT_RIGHT);
[<>]|[<>=!]=            ADD(TOKEN_COMPARISON);
"->"                    ADD(TOKEN_ARROW);
"..."                   ADD(TOKEN_ELLIPSIS);
[-+*/%&|^~@.,:;=]       ADD(*yytext);
[\xC2-\xF4]{tail}+|.    ADD(TOKEN_STRAY);

%%

void *yyalloc(yy_size_t size, yyscan_t scanner) {
    return arena_allocate(yyget_extra(scanner)->ctx->arena, size);
}

/* Only a scanner that reads a stream, or stacks its buffers, grows an allocation. */
void *yyrealloc(void *memory, yy_size_t size, yyscan_t scanner) { IR_UNREACHABLE(); }

void yyfree(void *memory, yyscan_t scanner) {}

TokenList token_scan(IrContext *ctx, const char *text, size_t length, uint32_t base) {
    if (memchr(text, 0, length))
        ir_fail(ctx, (IrSpan){base, base},
                "this is a binary or UTF-16 file; irc reads TVMScript saved as UTF-8");
    TokenLayout layout = {.ctx = ctx, .text = text, .base = base, .match = {base, base}};
    /* flex writes into its buffer, which must end in two NULs. */
    char *buffer = memcpy(arena_allocate(ctx->arena, length + 2), text, length);
    yyscan_t scanner;
    yylex_init_extra(&layout, &scanner);
    yy_scan_buffer(buffer, length + 2, scanner);
    yylex(scanner);
    token_end_text(&layout);
    return layout.result;
}
