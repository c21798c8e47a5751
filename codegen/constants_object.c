/* The file holds, in order: its header, the constants, the sections' headers, the symbols, and the
 * names of both. */
#include "codegen/constants_object.h"

#include <elf.h>
#include <string.h>

#include "support/cache_line.h"
#include "support/text.h"
#include "support/words.h"

enum { SECTION_DATA = 1, SECTION_SYMBOLS, SECTION_NAMES, SECTION_STACK, SECTION_COUNT };
enum { SECTION_IS_LARGE = 0x10000000 }; /* SHF_X86_64_LARGE, which <elf.h> lacks. */

typedef struct {
    const ConstantPool *pool;
    bool is_x86;
    Elf64_Shdr sections[SECTION_COUNT];
    VECTOR(Elf64_Sym) symbols;
    Text names;
} Object;

static Elf64_Word add_name(Object *object, const char *name) {
    size_t offset = object->names.length;
    text_append_bytes(&object->names, name, strlen(name) + 1);
    return (Elf64_Word)offset;
}

static void add_symbols(Arena *arena, Object *object, const char *prefix) {
    VECTOR_PUSH(arena, &object->symbols, (Elf64_Sym){.st_name = add_name(object, "")});
    for (int i = 0; i < object->pool->all.count; i++) {
        const Constant *constant = object->pool->all.items[i];
        Elf64_Sym symbol = {.st_name = add_name(object, constants_symbol(arena, prefix, constant)),
                            .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                            .st_other = STV_HIDDEN,
                            .st_shndx = SECTION_DATA,
                            .st_value = constant->offset,
                            .st_size = tensor_byte_count(constant->tensor)};
        VECTOR_PUSH(arena, &object->symbols, symbol);
    }
}

static size_t sections_offset(const Object *object) {
    return sizeof(Elf64_Ehdr) + object->pool->size;
}

static void add_sections(Object *object) {
    Elf64_Shdr *sections = object->sections;
    /* Linkers put x86-64's large data where it does not push code and small data apart. */
    sections[SECTION_DATA] =
        (Elf64_Shdr){.sh_name = add_name(object, object->is_x86 ? ".lrodata" : ".rodata"),
                     .sh_type = SHT_PROGBITS,
                     .sh_flags = SHF_ALLOC | (object->is_x86 ? SECTION_IS_LARGE : 0),
                     .sh_offset = sizeof(Elf64_Ehdr),
                     .sh_size = object->pool->size,
                     .sh_addralign = CACHE_LINE};
    /* Without this section, a program would get an executable stack. */
    sections[SECTION_STACK] =
        (Elf64_Shdr){.sh_name = add_name(object, ".note.GNU-stack"), .sh_type = SHT_PROGBITS};
    Elf64_Shdr symbols = {.sh_name = add_name(object, ".symtab"),
                          .sh_type = SHT_SYMTAB,
                          .sh_offset = sections_offset(object) + sizeof object->sections,
                          .sh_size = (size_t)object->symbols.count * sizeof(Elf64_Sym),
                          .sh_link = SECTION_NAMES,
                          .sh_info = 1, /* The first symbol that is not local. */
                          .sh_addralign = _Alignof(Elf64_Sym),
                          .sh_entsize = sizeof(Elf64_Sym)};
    sections[SECTION_SYMBOLS] = symbols;
    sections[SECTION_NAMES] = (Elf64_Shdr){.sh_name = add_name(object, ".strtab"),
                                           .sh_type = SHT_STRTAB,
                                           .sh_offset = symbols.sh_offset + symbols.sh_size};
    sections[SECTION_NAMES].sh_size = object->names.length;
}

static bool write_object(const void *state, FILE *stream) {
    const Object *object = state;
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_REL,
        .e_machine = object->is_x86 ? EM_X86_64 : EM_AARCH64,
        .e_version = EV_CURRENT,
        .e_shoff = sections_offset(object),
        .e_ehsize = sizeof header,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = SECTION_COUNT,
        .e_shstrndx = SECTION_NAMES};
    fwrite(&header, sizeof header, 1, stream);
    constants_write(object->pool, stream);
    fwrite(object->sections, sizeof object->sections, 1, stream);
    fwrite(object->symbols.items, sizeof(Elf64_Sym), (size_t)object->symbols.count, stream);
    fwrite(object->names.data, 1, object->names.length, stream);
    return true;
}

File constants_object(Arena *arena, const char *path, const CodegenOptions *options,
                      const ConstantPool *pool) {
    Object *object = ARENA_NEW(arena, Object);
    *object = (Object){.pool = pool,
                       .is_x86 = words_has_prefix(options->target->triple, "x86_64"),
                       .names = {.arena = arena}};
    add_symbols(arena, object, options->prefix);
    add_sections(object);
    return (File){.path = path, .produce = write_object, .state = object};
}
