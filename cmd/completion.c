#include "cmd/completion.h"

#include "passes/pipelines.h"
#include "passes/registry.h"

/* bash replaces only what follows an "=". A value may be a list with commas. */
static const char opening[] = "# Completion for irc in bash.\n"
                              "_irc() {\n"
                              "    local line=${COMP_LINE:0:COMP_POINT} words= kept=\n"
                              "    local word=${line##* } option=${line% *}\n"
                              "    option=${option##* }\n"
                              "    [[ $word != --*=* ]] || option=${word%%=*} word=${word#*=}\n"
                              "    [[ $word != *,* ]] || kept=${word%,*},\n";

static const char closing[] =
    "    COMPREPLY=($(compgen -P \"$kept\" -W \"$words\" -- \"${word##*,}\"))\n"
    "}\n"
    "complete -o default -F _irc irc\n";

static void print_passes(void) {
    const PassInfo *pass;
    for (int i = 0; (pass = pass_at(i)); i++)
        printf(" %s", pass->name);
    for (const PassPipeline *pipeline = pass_pipelines; pipeline->name; pipeline++)
        printf(" %s", pipeline->name);
}

static void print_targets(void) { fputs(" llvm cuda cuda-sim interp", stdout); }

static void print_formats(void) { fputs(" " OPTIONS_WEIGHT_FORMATS, stdout); }

/* By the names that the help gives the values. Any other value is completed as a file. */
static const struct {
    const char *names;
    void (*print)(void);
} values[] = {
    {"LIST PASS", print_passes},
    {"KINDS", command_print_emit_kinds},
    {"TARGET", print_targets},
    {"FORMAT", print_formats},
};

void completion_print(const Command *const *commands, int count) {
    fputs(opening, stdout);
    fputs("    if ((COMP_CWORD == 1)); then\n        words='--help --version", stdout);
    for (int i = 0; i < count; i++)
        printf(" %s", commands[i]->name);
    fputs("'\n    elif [[ $word == -* ]]; then\n        case ${COMP_WORDS[1]} in\n", stdout);
    for (int i = 0; i < count; i++) {
        printf("        %s) words='", commands[i]->name);
        options_print_names(commands[i]->option_groups, NULL);
        puts("' ;;");
    }
    puts("        esac");
    for (int i = 0; i < COUNT_OF(values); i++) {
        fputs("    elif [[ '", stdout);
        options_print_names(~0U, values[i].names);
        fputs(" ' == *\" $option \"* ]]; then\n        words='", stdout);
        values[i].print();
        puts("'");
    }
    printf("    fi\n%s", closing);
}
