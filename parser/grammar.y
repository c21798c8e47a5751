/* The part of Python's grammar that TVMScript uses. It knows nothing of T, R or I. */
%require "3.6"
%expect 0
%define api.pure full
%define api.prefix {grammar_}
%define api.token.prefix {TOKEN_}
%define api.value.type union
%define api.location.type {IrSpan}
%define parse.error custom
%define lr.type canonical-lr /* So that an error knows exactly which tokens could come next. */
%locations
%param {Grammar *grammar}

%code requires {
#include "parser/syntax.h"

typedef struct {
    IrContext *ctx;
    const Token *next, *end;
    const Token *last; /* The token that the parser read last. */
    SyntaxList result;
} Grammar;
}

%code {
#include <string.h>

#define YYMALLOC(size) arena_allocate(grammar->ctx->arena, size)
#define YYFREE(memory) ((void)0)
#define YYMAXDEPTH (4 * SYNTAX_DEPTH_LIMIT)
#define YYLLOC_DEFAULT(span, parts, count) \
    ((span) = (IrSpan){count ? YYRHSLOC(parts, 1).begin : YYRHSLOC(parts, 0).end, \
                       YYRHSLOC(parts, count).end})

#define NEW(KIND, where, ...) \
    ((Syntax *)arena_copy(grammar->ctx->arena, \
                          &(Syntax){.kind = SYNTAX_##KIND, .span = where, __VA_ARGS__}, \
                          sizeof(Syntax)))
#define BINARY(where, a, op, b) NEW(BINARY, where, .left = a, .token = op, .right = b)
#define UNARY(where, op, a) NEW(UNARY, where, .token = op, .left = a)
#define THROUGH(first, last) ((IrSpan){(first).begin, (last).end})
#define EMPTY ((SyntaxList){0})
#define APPEND(list, item) append(grammar, list, item)

static SyntaxList append(Grammar *grammar, SyntaxList list, const Syntax *item) {
    VECTOR_PUSH(grammar->ctx->arena, &list, item);
    return list;
}

static SyntaxList concatenate(Grammar *grammar, SyntaxList list, SyntaxList more) {
    SYNTAX_EACH (item, more)
        list = append(grammar, list, item);
    return list;
}

static int grammar_lex(GRAMMAR_STYPE *value, IrSpan *span, Grammar *grammar) {
    if (grammar->next == grammar->end)
        return TOKEN_END;
    grammar->last = value->TOKEN_NAME = grammar->next++;
    *span = grammar->last->span;
    return grammar->last->kind;
}

/* Bison calls this only when its stack is full. */
static void grammar_error(const IrSpan *span, Grammar *grammar, const char *message) {
    ir_fail(grammar->ctx, *span, "this is nested too deeply: the limit is %d levels",
            SYNTAX_DEPTH_LIMIT);
}
}

%token END 0
%token NEWLINE INDENT DEDENT STRAY ARROW
%token AS ASSERT CLASS DEF ELIF ELSE FOR IF LAMBDA PASS WHILE WITH
%token <const Token *> NAME INTEGER REAL STRING NONE TRUE FALSE ELLIPSIS
%token <const Token *> RETURN BREAK CONTINUE AND OR NOT IN IS COMPARISON UPDATE
%token <const Token *> POWER FLOOR_DIVIDE SHIFT_LEFT SHIFT_RIGHT
%token <const Token *> '+' '-' '*' '/' '%' '&' '|' '^' '~' '@'

%type <const Token *> literal comparator
%type <Syntax *> definition
%type <const Syntax *> simple compound else_if with_item parameter lambda_parameter
%type <const Syntax *> optional_result optional_generics optional_annotation optional_expression
%type <const Syntax *> expressions element expression logic arithmetic primary atom
%type <const Syntax *> targets argument pair subscripts subscript
%type <SyntaxList> statements statement simples suite otherwise with_items
%type <SyntaxList> parameters parameter_list lambda_parameters lambda_parameter_list
%type <SyntaxList> element_list target_list arguments argument_list pairs pair_list
%type <SyntaxList> subscript_list comparisons strings

%left OR
%left AND
%precedence NOT
%left '|'
%left '^'
%left '&'
%left SHIFT_LEFT SHIFT_RIGHT
%left '+' '-'
%left '*' '/' '%' '@' FLOOR_DIVIDE
%precedence '~'
%right POWER

%%

text:
  statements  { grammar->result = $1; }
| simples ';' { grammar->result = $1; };

statements:
  statement
| statements statement { $$ = concatenate(grammar, $1, $2); };

statement:
  simples optional_semicolon NEWLINE
| compound { $$ = APPEND(EMPTY, $1); };

optional_semicolon: %empty | ';';
optional_comma: %empty | ',';

simples:
  simple             { $$ = APPEND(EMPTY, $1); }
| simples ';' simple { $$ = APPEND($1, $3); };

simple:
  expressions                 { $$ = NEW(EXPRESSION, @$, .left = $1); }
| expressions '=' expressions { $$ = NEW(ASSIGN, @$, .left = $1, .right = $3); }
| expressions ':' expression  { $$ = NEW(ASSIGN, @$, .left = $1, .extra = $3); }
| expressions ':' expression '=' expressions
    { $$ = NEW(ASSIGN, @$, .left = $1, .extra = $3, .right = $5); }
| expressions UPDATE expressions
    { $$ = NEW(ASSIGN, @$, .left = $1, .right = BINARY(@$, $1, $2, $3)); }
| PASS                             { $$ = NEW(PASS, @$); }
| ELLIPSIS                         { $$ = NEW(PASS, @$, .token = $1); }
| RETURN                           { $$ = NEW(JUMP, @$, .token = $1); }
| RETURN expressions               { $$ = NEW(JUMP, @$, .token = $1, .left = $2); }
| BREAK                            { $$ = NEW(JUMP, @$, .token = $1); }
| CONTINUE                         { $$ = NEW(JUMP, @$, .token = $1); }
| ASSERT expression                { $$ = NEW(ASSERT, @$, .left = $2); }
| ASSERT expression ',' expression { $$ = NEW(ASSERT, @$, .left = $2, .right = $4); };

suite:
  ':' simples optional_semicolon NEWLINE { $$ = $2; }
| ':' NEWLINE INDENT statements DEDENT   { $$ = $4; };

compound:
  IF expression suite otherwise
    { $$ = NEW(IF, THROUGH(@1, @2), .left = $2, .body = $3, .items = $4); }
| WHILE expression suite { $$ = NEW(WHILE, THROUGH(@1, @2), .left = $2, .body = $3); }
| FOR targets IN expressions suite
    { $$ = NEW(FOR, THROUGH(@1, @4), .left = $2, .right = $4, .body = $5); }
| WITH with_items suite  { $$ = NEW(WITH, THROUGH(@1, @2), .items = $2, .body = $3); }
| definition             { $$ = $1; };

otherwise:
  %empty     { $$ = EMPTY; }
| ELSE suite { $$ = $2; }
| else_if    { $$ = APPEND(EMPTY, $1); };

else_if: ELIF expression suite otherwise
    { $$ = NEW(IF, THROUGH(@1, @2), .left = $2, .body = $3, .items = $4); };

targets:
  primary
| target_list optional_comma { $$ = NEW(TUPLE, @$, .items = $1); }
| primary ','                { $$ = NEW(TUPLE, @$, .items = APPEND(EMPTY, $1)); };

target_list:
  primary ',' primary     { $$ = APPEND(APPEND(EMPTY, $1), $3); }
| target_list ',' primary { $$ = APPEND($1, $3); };

with_items:
  with_item                { $$ = APPEND(EMPTY, $1); }
| with_items ',' with_item { $$ = APPEND($1, $3); };

with_item:
  expression            { $$ = NEW(PAIR, @$, .left = $1); }
| expression AS primary { $$ = NEW(PAIR, @$, .left = $1, .right = $3); };

/* Of several decorators, the one nearest to the definition counts. */
definition:
  '@' expression NEWLINE definition { $$ = $4; $$->extra = $$->extra ? $$->extra : $2; }
| DEF NAME optional_generics '(' parameters ')' optional_result suite
    { $$ = NEW(DEF, @2, .text = $2->text, .right = $3, .items = $5, .left = $7, .body = $8); }
| CLASS NAME suite                   { $$ = NEW(CLASS, @2, .text = $2->text, .body = $3); }
| CLASS NAME '(' arguments ')' suite { $$ = NEW(CLASS, @2, .text = $2->text, .body = $6); };

optional_generics: %empty { $$ = NULL; } | '[' parameters ']' { $$ = NEW(TUPLE, @$, .items = $2); };
optional_result: %empty { $$ = NULL; } | ARROW expression { $$ = $2; };
optional_annotation: %empty { $$ = NULL; } | ':' expression { $$ = $2; };

parameters: %empty { $$ = EMPTY; } | parameter_list optional_comma;
parameter_list:
  parameter                    { $$ = APPEND(EMPTY, $1); }
| parameter_list ',' parameter { $$ = APPEND($1, $3); };
parameter: NAME optional_annotation { $$ = NEW(PARAMETER, @1, .text = $1->text, .left = $2); };

lambda_parameters: %empty { $$ = EMPTY; } | lambda_parameter_list optional_comma;
lambda_parameter_list:
  lambda_parameter                           { $$ = APPEND(EMPTY, $1); }
| lambda_parameter_list ',' lambda_parameter { $$ = APPEND($1, $3); };
lambda_parameter: NAME { $$ = NEW(PARAMETER, @1, .text = $1->text); };

/* One expression, or a tuple without parentheses. */
expressions:
  element
| element ','                 { $$ = NEW(TUPLE, @$, .items = APPEND(EMPTY, $1)); }
| element_list optional_comma { $$ = NEW(TUPLE, @$, .items = $1); };

element_list:
  element ',' element      { $$ = APPEND(APPEND(EMPTY, $1), $3); }
| element_list ',' element { $$ = APPEND($1, $3); };

element: expression | '*' arithmetic { $$ = NEW(STARRED, @$, .left = $2); };

expression:
  logic
| logic IF logic ELSE expression
    { $$ = NEW(CONDITIONAL, @$, .left = $1, .extra = $3, .right = $5); }
| LAMBDA lambda_parameters ':' expression { $$ = NEW(LAMBDA, @$, .items = $2, .left = $4); };

logic:
  arithmetic
| arithmetic comparisons { $$ = NEW(COMPARISON, @$, .left = $1, .items = $2); }
| NOT logic              { $$ = UNARY(@$, $1, $2); }
| logic AND logic        { $$ = BINARY(@$, $1, $2, $3); }
| logic OR logic         { $$ = BINARY(@$, $1, $2, $3); };

comparisons:
  comparator arithmetic             { $$ = APPEND(EMPTY, UNARY(@$, $1, $2)); }
| comparisons comparator arithmetic { $$ = APPEND($1, UNARY(@$, $2, $3)); };

comparator: COMPARISON | IN | NOT IN { $$ = $2; } | IS | IS NOT;

arithmetic:
  primary
| arithmetic '|' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '^' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '&' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic SHIFT_LEFT arithmetic   { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic SHIFT_RIGHT arithmetic  { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '+' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '-' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '*' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '/' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '%' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic '@' arithmetic          { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic FLOOR_DIVIDE arithmetic { $$ = BINARY(@$, $1, $2, $3); }
| arithmetic POWER arithmetic        { $$ = BINARY(@$, $1, $2, $3); }
| '-' arithmetic %prec '~'           { $$ = UNARY(@$, $1, $2); }
| '+' arithmetic %prec '~'           { $$ = UNARY(@$, $1, $2); }
| '~' arithmetic                     { $$ = UNARY(@$, $1, $2); };

primary:
  atom
| primary '.' NAME           { $$ = NEW(ATTRIBUTE, @$, .left = $1, .text = $3->text); }
| primary '(' arguments ')'  { $$ = NEW(CALL, @$, .left = $1, .items = $3); }
| primary '[' subscripts ']' { $$ = NEW(SUBSCRIPT, @$, .left = $1, .right = $3); };

atom:
  NAME                { $$ = NEW(NAME, @$, .text = $1->text); }
| literal             { $$ = NEW(LITERAL, @$, .token = $1); }
| strings             { $$ = NEW(STRING, @$, .items = $1); }
| '(' ')'             { $$ = NEW(TUPLE, @$); }
| '(' expressions ')' { $$ = $2; }
| '[' ']'             { $$ = NEW(TUPLE, @$); }
| '[' element optional_comma ']'      { $$ = NEW(TUPLE, @$, .items = APPEND(EMPTY, $2)); }
| '[' element_list optional_comma ']' { $$ = NEW(TUPLE, @$, .items = $2); }
| '{' pairs '}'       { $$ = NEW(DICTIONARY, @$, .items = $2); };

literal: INTEGER | REAL | NONE | TRUE | FALSE;

strings:
  STRING         { $$ = APPEND(EMPTY, NEW(LITERAL, @1, .token = $1)); }
| strings STRING { $$ = APPEND($1, NEW(LITERAL, @2, .token = $2)); };

arguments: %empty { $$ = EMPTY; } | argument_list optional_comma;
argument_list:
  argument                   { $$ = APPEND(EMPTY, $1); }
| argument_list ',' argument { $$ = APPEND($1, $3); };
argument: element | NAME '=' expression { $$ = NEW(KEYWORD, @1, .text = $1->text, .left = $3); };

pairs: %empty { $$ = EMPTY; } | pair_list optional_comma;
pair_list:
  pair               { $$ = APPEND(EMPTY, $1); }
| pair_list ',' pair { $$ = APPEND($1, $3); };
pair: expression ':' expression { $$ = NEW(PAIR, @$, .left = $1, .right = $3); };

subscripts:
  subscript
| subscript ','                 { $$ = NEW(TUPLE, @$, .items = APPEND(EMPTY, $1)); }
| subscript_list optional_comma { $$ = NEW(TUPLE, @$, .items = $1); };

subscript_list:
  subscript ',' subscript      { $$ = APPEND(APPEND(EMPTY, $1), $3); }
| subscript_list ',' subscript { $$ = APPEND($1, $3); };

subscript:
  element
| optional_expression ':' optional_expression { $$ = NEW(SLICE, @$, .left = $1, .right = $3); }
| optional_expression ':' optional_expression ':' optional_expression
    { $$ = NEW(SLICE, @$, .left = $1, .right = $3, .extra = $5); };

optional_expression: %empty { $$ = NULL; } | expression;

%%

static const char *describe(Grammar *grammar, yysymbol_kind_t found) {
    switch (found) {
    case YYSYMBOL_YYEOF:
    case YYSYMBOL_DEDENT:
        return "the end of the block";
    case YYSYMBOL_NEWLINE:
        return "the end of the line";
    case YYSYMBOL_STRING:
        return "a string";
    default:
        return arena_format(grammar->ctx->arena, "'%.*s'", (int)token_length(grammar->last),
                            grammar->last->text);
    }
}

/* Names the one thing that is most likely missing, and not the dozens that could follow. */
static int yyreport_syntax_error(const yypcontext_t *context, Grammar *grammar) {
    const struct {
        yysymbol_kind_t symbol;
        const char *name;
    } guesses[] = {
        {YYSYMBOL_INDENT, "an indented block"}, {YYSYMBOL_PASS, "a statement"},
        {YYSYMBOL_INTEGER, "an expression"},    {YYSYMBOL_DEF, "'def' or 'class'"},
        {YYSYMBOL_NAME, "a name"},              {YYSYMBOL_NEWLINE, "the end of the line"},
        {YYTRANSLATE(')'), "',' or ')'"},       {YYTRANSLATE(']'), "',' or ']'"},
        {YYTRANSLATE('}'), "',' or '}'"},       {YYTRANSLATE(':'), "':'"},
        {YYSYMBOL_ELSE, "'else'"},              {YYSYMBOL_IN, "'in'"},
        {YYTRANSLATE('('), "'('"},
    };
    IrContext *ctx = grammar->ctx;
    IrSpan span = grammar->last->span;
    yysymbol_kind_t found = yypcontext_token(context), expected[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, expected, YYNTOKENS);
    if (found == YYSYMBOL_INDENT)
        ir_fail(ctx, span, "this line is indented, but the one before opens no block");
    if (found == YYSYMBOL_STRAY)
        ir_fail(ctx, span, "the character %s has no meaning in Python", describe(grammar, found));
    for (int guess = 0; guess < COUNT_OF(guesses); guess++)
        for (int i = 0; i < count; i++)
            if (expected[i] == guesses[guess].symbol)
                ir_fail(ctx, span, "expected %s, but found %s", guesses[guess].name,
                        describe(grammar, found));
    ir_fail(ctx, span, "did not expect %s here", describe(grammar, found));
}

SyntaxList syntax_parse(IrContext *ctx, const Token *begin, const Token *end) {
    Grammar grammar = {.ctx = ctx, .next = begin, .end = end, .last = begin};
    grammar_parse(&grammar);
    return grammar.result;
}
