#include "codegen/abi.h"

#include <ctype.h>
#include <string.h>

#include "support/words.h"

static const char *const role_suffixes[] = {
    [ABI_CALL] = "", [ABI_PREPARE] = "_prepare", [ABI_RUN] = "_run", [ABI_RESULT] = "_result"};

static const char module_symbols[] =
    "free free_weights free_workspace last_error set_stream synchronize weights";

static const char state_symbols[] = "state state_create state_free state_pin";

static const char reserved_words[] =
    "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class "
    "co_await co_return co_yield compl complex concept const const_cast consteval constexpr "
    "constinit continue decltype default delete do double dynamic_cast else enum errno explicit "
    "export extern false float for friend goto i386 if imaginary inline int linux long "
    "math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq "
    "private protected public register reinterpret_cast requires restrict return short signed "
    "sizeof static static_assert static_cast stderr stdin stdout struct switch template this "
    "thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned "
    "using virtual void volatile while xor xor_eq";

/* The C library's headers make macros of some members of their structures. */
static const char member_macros[] =
    "d_fileno h_addr h_errno msg_cbytes sa_handler sa_sigaction st_atime st_ctime st_mtime";
static const char *const member_macro_prefixes[] = {"ifa_", "ifc_", "ifr_", "s6_", "si_", "sigev_"};

bool abi_is_module_symbol(const IrModule *module, const char *name) {
    return words_contain(module_symbols, name) ||
           (words_contain(state_symbols, name) && ir_module_has_state(module));
}

bool abi_is_reserved(const char *identifier) {
    for (int i = 0; i < COUNT_OF(member_macro_prefixes); i++)
        if (words_has_prefix(identifier, member_macro_prefixes[i]))
            return true;
    return words_contain(reserved_words, identifier) || words_contain(member_macros, identifier) ||
           words_has_suffix(identifier, "_t");
}

const char *abi_identifier(Arena *arena, const char *text) {
    char *identifier =
        arena_format(arena, "%s%s", !*text || isdigit((unsigned char)*text) ? "_" : "", text);
    for (char *at = identifier; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = '_';
    return identifier;
}

static bool is_exported_by_another(const IrModule *module, const IrNode *function,
                                   const char *name) {
    IR_EACH (IrNode, other, module->functions)
        if (other != function && ir_is_entry_point(other) &&
            strcmp(ir_exported_name(other), name) == 0)
            return true;
    return false;
}

/* Whether `name` could also be the symbol for a role of some other function. */
static bool looks_derived(IrContext *ctx, const IrModule *module, const IrNode *function,
                          const char *name) {
    for (AbiRole role = ABI_PREPARE; role <= ABI_RUN; role++) {
        if (!words_has_suffix(name, role_suffixes[role]))
            continue;
        const char *stem =
            arena_string(ctx->arena, name, strlen(name) - strlen(role_suffixes[role]));
        if (is_exported_by_another(module, function, stem))
            return true;
    }
    return words_has_suffix(name, ABI_ARRAY_SUFFIX);
}

/* A name that is unusable or ambiguous gets the function's position: fn3_name. */
static const char *unique_name(IrContext *ctx, const IrModule *module, const char *prefix,
                               const IrNode *function) {
    const char *name = ir_exported_name(function), *identifier = abi_identifier(ctx->arena, name);
    bool looks_numbered = words_has_prefix(name, "fn") && isdigit((unsigned char)name[2]);
    bool is_renamed = strcmp(name, ir_name(function)) != 0;
    if (strcmp(name, identifier) == 0 && !looks_numbered && !abi_is_module_symbol(module, name) &&
        !words_contain(reserved_words, arena_format(ctx->arena, "%s_%s", prefix, name)) &&
        !looks_derived(ctx, module, function, name) &&
        !(is_renamed && is_exported_by_another(module, function, name)))
        return name;
    int position = 0;
    IR_EACH (IrNode, other,
             ir_list_slice(module->functions, 0, ir_list_find(module->functions, function)))
        position += ir_is_entry_point(other);
    return arena_format(ctx->arena, "fn%d_%s", position, identifier);
}

static bool names_a_function(IrContext *ctx, const IrModule *module, const char *prefix,
                             const char *name) {
    IR_EACH (IrNode, function, module->functions)
        if (ir_is_entry_point(function) &&
            strcmp(unique_name(ctx, module, prefix, function), name) == 0)
            return true;
    return false;
}

const char *abi_symbol(IrContext *ctx, const IrModule *module, const char *prefix,
                       const IrNode *function, AbiRole role) {
    const char *name = arena_format(ctx->arena, "%s%s", unique_name(ctx, module, prefix, function),
                                    role_suffixes[role]);
    /* A function that is itself called f_result keeps its symbol, which programs may use. */
    while (role == ABI_RESULT && names_a_function(ctx, module, prefix, name))
        name = arena_format(ctx->arena, "%s_", name);
    return arena_format(ctx->arena, "%s_%s", prefix, name);
}

const char *abi_loader_symbol(Arena *arena, const char *prefix) {
    return arena_format(arena, "%s_load_weights", prefix);
}

AbiRole abi_whole_call(const IrEntryPoint *entry) {
    return ir_as_prim_func(entry->function) && entry->results.count ? ABI_RESULT : ABI_CALL;
}

IrEntryPoint abi_plain_entry(IrEntryPoint entry) {
    if (abi_whole_call(&entry) == ABI_RESULT)
        entry.results = (IrSlots){0};
    return entry;
}
