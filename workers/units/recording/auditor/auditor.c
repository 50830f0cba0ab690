/* Notes each program that a unit starts and each library that it loads. See rtld-audit(7).
 *
 * glibc's loader puts this into every process that has it in LD_AUDIT. It appends to the file that
 * SIMWEB_TRACE names, which ../trace.py reads. It uses no C library, so it fits any release of glibc, and it
 * keeps no file open, so it can't write into one of the program's own.
 *
 * The builds beside this file are committed, since hosts need no compiler. `make auditor` renews them.
 */

#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define LONGEST_TEXT 4096
#define MOST_ARGUMENTS 24
#define FULL_TRACE_BYTES (256L << 20) /* as in trace.py */
/* Libraries may take this much of the loader's spare thread-local storage. See `is_crowded`. */
#define SPARE_TLS_BYTES 512
#define CROWDED_STATUS 75
#if defined(__x86_64__)
#define STATIC_TLS_RELOCATION R_X86_64_TPOFF64
#elif defined(__aarch64__)
#define STATIC_TLS_RELOCATION R_AARCH64_TLS_TPREL
#endif

/* A test compares this with the source, to catch a build that was not renewed. */
EXPORTED const char source_sha256[] = SOURCE_SHA256;

static const char *const NOTED_VARIABLES[] = {
    "PATH=", "LD_LIBRARY_PATH=", "PYTHON", "SIMWEB_WORKING_TREES=", "TMPDIR=", 0,
};
/* What these start gets no auditor. A container can't see this file, and its loader would complain of that
 * in the unit's log. And a program that `start_again` replaced would escape valgrind. */
static const char *const ENCLOSURES[] = {"apptainer", "singularity", "enroot", "ch-run", "bwrap", "valgrind", 0};

/* The loader holds its lock whenever it calls here, so threads can share these. */
static char **arguments;
static char **variables;
static int has_started;
static int is_rehearsal;
static int program_needs_static_tls;
static unsigned long static_tls_bytes;
static long block_size;
static char trace_path[LONGEST_TEXT];
static char block[16 * LONGEST_TEXT];

/* Any fourth argument is 0. */
static long system_call(long number, long first, long second, long third) {
#if defined(__x86_64__)
    long result;
    register long fourth __asm__("r10") = 0;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third), "r"(fourth)
                     : "rcx", "r11", "memory");
    return result;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third;
    register long x3 __asm__("x3") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

/* The rest of `text`, or 0 if it doesn't start with `prefix`. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++)
            return 0;
    return text;
}

static int starts_with_any(const char *text, const char *const *prefixes) {
    for (; *prefixes; prefixes++)
        if (after(text, *prefixes))
            return 1;
    return 0;
}

static const char *base_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/')
            name = path + 1;
    return name;
}

/* Copies as much as fits in LONGEST_TEXT with its NUL, and gives that size. */
static long copy(char *to, const char *text) {
    long size = 0;
    for (; text[size] && size < LONGEST_TEXT - 1; size++)
        to[size] = text[size];
    to[size] = 0;
    return size + 1;
}

/* A write past the process's `ulimit -f` would kill it. */
static int has_room(long file) {
    struct rlimit limit = {0};
    unsigned long size = system_call(SYS_lseek, file, 0, SEEK_END);
    system_call(SYS_getrlimit, RLIMIT_FSIZE, (long)&limit, 0);
    return size < FULL_TRACE_BYTES && size + block_size <= limit.rlim_cur;
}

/* A block goes in one write, so that those of several processes don't mix. */
static void write_block(void) {
    if (!block_size)
        return;
    block_size += copy(block + block_size, ".");
    long file = system_call(SYS_openat, AT_FDCWD, (long)trace_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file >= 0) {
        if (has_room(file))
            system_call(SYS_write, file, (long)block, block_size);
        system_call(SYS_close, file, 0, 0);
    }
    block_size = 0;
}

static void note(char kind, const char *text) {
    if (block_size > (long)sizeof block - 2 * LONGEST_TEXT)
        write_block();
    block[block_size++] = kind;
    block_size += copy(block + block_size, text);
}

static void note_folder(void) {
    char folder[LONGEST_TEXT];
    if (system_call(SYS_getcwd, (long)folder, sizeof folder, 0) > 0)
        note('c', folder);
}

static void note_path(char kind, const char *path) {
    if (path[0] != '/')
        note_folder();
    note(kind, path);
}

static unsigned long from_kernel(unsigned long type) {
    char **end = variables;
    while (*end)
        end++;
    for (ElfW(auxv_t) *entry = (void *)(end + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == type)
            return entry->a_un.a_val;
    return 0;
}

/* The path that was given to execve. For a script that is the script's, while argv[0] is its interpreter's. */
static const char *executed_path(void) {
    const char *path = (const char *)from_kernel(AT_EXECFN);
    return path ? path : "";
}

static void note_process(void) {
    note_folder();
    note('p', executed_path());
    for (char **variable = variables; *variable; variable++)
        if (starts_with_any(*variable, NOTED_VARIABLES))
            note('v', *variable);
    for (int number = 0; arguments[number] && number < MOST_ARGUMENTS; number++)
        note('a', arguments[number]);
}

static void withhold_auditor(void) {
    for (char **variable = variables; *variable; variable++)
        if (after(*variable, "LD_AUDIT="))
            *variable = "LD_AUDIT=";
}

static unsigned long dynamic_entry(struct link_map *object, long tag) {
    for (ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* Whether a program reaches into its libraries' thread-local storage, as for OpenMP's `threadprivate`. */
static int has_static_tls_relocation(struct link_map *program) {
    unsigned long address = dynamic_entry(program, DT_RELA);
    if (address < program->l_addr) /* the loader may or may not have added this */
        address += program->l_addr;
    const ElfW(Rela) *table = (const void *)address;
    unsigned long count = dynamic_entry(program, DT_RELASZ) / sizeof *table;
    for (unsigned long number = dynamic_entry(program, DT_RELACOUNT); number < count; number++)
        if (ELF64_R_TYPE(table[number].r_info) == STATIC_TLS_RELOCATION)
            return 1;
    return 0;
}

static unsigned long tls_bytes(const char *library) {
    struct {
        ElfW(Ehdr) header;
        ElfW(Phdr) segments[32];
    } head;
    head.header.e_phoff = 0;
    long file = system_call(SYS_openat, AT_FDCWD, (long)library, O_RDONLY | O_CLOEXEC);
    long size = system_call(SYS_read, file, (long)&head, sizeof head);
    system_call(SYS_close, file, 0, 0);
    if (size != sizeof head || head.header.e_phoff != sizeof head.header)
        return 0;
    for (int number = 0; number < head.header.e_phnum && number < 32; number++)
        if (head.segments[number].p_type == PT_TLS)
            return head.segments[number].p_memsz + head.segments[number].p_align;
    return 0;
}

/* With any auditor, the loader fixes the size of static thread-local storage before it has seen a program's
 * libraries. One that needs much of it, such as jemalloc or ThreadSanitizer, would then stop the program. */
static int is_crowded(struct link_map *object) {
    if (!object->l_prev)
        program_needs_static_tls = has_static_tls_relocation(object);
    else if (after(base_name(object->l_name), "libc.so.")) /* the loader allows for this one */
        return 0;
    else if (program_needs_static_tls || dynamic_entry(object, DT_FLAGS) & DF_STATIC_TLS)
        static_tls_bytes += tls_bytes(object->l_name);
    return static_tls_bytes > SPARE_TLS_BYTES;
}

static int is_same(const char *text, const char *other) {
    const char *rest = text ? after(text, other) : 0;
    return rest && !*rest;
}

/* Replaces the process by the same with no auditor. None of the program's code has run yet. */
static void start_again(void) {
    if (!from_kernel(AT_BASE)) /* the loader was the command, and its own arguments are gone */
        return;
    const char *program = executed_path();
    int is_script = arguments[0] && arguments[0][0] == '/' && arguments[1] &&
                    (is_same(arguments[1], program) || is_same(arguments[2], program));
    write_block();
    note_process(); /* again, since a long list of libraries takes several blocks */
    note('x', "");
    write_block();
    withhold_auditor();
    system_call(SYS_execve, (long)(is_script ? arguments[0] : program), (long)arguments, (long)variables);
}

__attribute__((constructor)) static void begin(int count, char **given_arguments, char **given_variables) {
    arguments = given_arguments;
    variables = given_variables;
    for (char **variable = variables; *variable; variable++) {
        const char *path = after(*variable, "SIMWEB_TRACE=");
        if (path)
            copy(trace_path, path);
    }
    note_process();
    if (starts_with_any(base_name(executed_path()), ENCLOSURES))
        withhold_auditor();
}

/* Before version 2 (glibc 2.35), any auditor slows every call into a library. So there this one leaves, and
 * only a rehearsal keeps it: a silent copy of the process, which ends once it has its libraries. */
EXPORTED unsigned int la_version(unsigned int version) {
    if (version >= 2)
        return 2;
    long rehearsal = system_call(SYS_clone, 0, 0, 0); /* a fork whose end sends no signal */
    if (rehearsal == 0) {
        is_rehearsal = 1;
        block_size = 0;
        system_call(SYS_close, STDOUT_FILENO, 0, 0);
        system_call(SYS_close, STDERR_FILENO, 0, 0);
        return version;
    }
    int status = 0;
    if (rehearsal > 0)
        system_call(SYS_wait4, rehearsal, (long)&status, __WALL);
    note('o', "");
    if (WIFEXITED(status) && WEXITSTATUS(status) == CROWDED_STATUS)
        start_again();
    write_block();
    return 0;
}

EXPORTED char *la_objsearch(const char *name, uintptr_t *cookie, unsigned int origin) {
    if (origin == LA_SER_CONFIG)
        note('s', name);
    else if (origin != LA_SER_ORIG)
        note_path('t', name);
    return (char *)name;
}

EXPORTED unsigned int la_objopen(struct link_map *object, Lmid_t list, uintptr_t *cookie) {
    int is_file = base_name(object->l_name) != object->l_name; /* not the program itself, or the vDSO */
    if (is_file)
        note_path('l', object->l_name);
    if (has_started || !is_crowded(object))
        return 0;
    if (is_rehearsal) {
        write_block();
        system_call(SYS_exit_group, CROWDED_STATUS, 0, 0);
    }
    start_again();
    has_started = 1; /* it couldn't, so it goes on as it is */
    return 0;
}

EXPORTED void la_activity(uintptr_t *cookie, unsigned int activity) {
    if (activity != LA_ACT_CONSISTENT)
        return;
    has_started = 1;
    write_block();
    if (is_rehearsal)
        system_call(SYS_exit_group, 0, 0, 0);
}
