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
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define LONGEST_TEXT 4096
#define MOST_ARGUMENTS 24
#define FULL_TRACE_BYTES (256L << 20) /* as in trace.py */

/* A test compares this with the source, to catch a build that was not renewed. */
EXPORTED const char source_sha256[] = SOURCE_SHA256;

static const char *const NOTED_VARIABLES[] = {
    "PATH=", "LD_LIBRARY_PATH=", "PYTHON", "SIMWEB_WORKING_TREES=", "TMPDIR=", 0,
};
/* What these start can't see this file, and its loader would complain of that in the unit's log. */
static const char *const CONTAINER_RUNTIMES[] = {"apptainer", "singularity", "enroot", "ch-run", "bwrap", 0};

/* The loader holds its lock whenever it calls here, so threads can share these. */
static long block_size;
static char trace_path[LONGEST_TEXT];
static char block[16 * LONGEST_TEXT];

static long system_call(long number, long first, long second, long third) {
#if defined(__x86_64__)
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return result;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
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

/* The path that was given to execve. For a script that is the script's, while argv[0] is its interpreter's. */
static const char *executed_path(char **variables) {
    while (*variables)
        variables++;
    for (ElfW(auxv_t) *entry = (void *)(variables + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == AT_EXECFN)
            return (const char *)entry->a_un.a_val;
    return "";
}

__attribute__((constructor)) static void note_process(int count, char **arguments, char **variables) {
    const char *program = executed_path(variables);
    note_folder();
    note('p', program);
    for (char **variable = variables; *variable; variable++) {
        const char *path = after(*variable, "SIMWEB_TRACE=");
        if (path)
            copy(trace_path, path);
        if (starts_with_any(*variable, NOTED_VARIABLES))
            note('v', *variable);
        if (after(*variable, "LD_AUDIT=") && starts_with_any(base_name(program), CONTAINER_RUNTIMES))
            *variable = "LD_AUDIT=";
    }
    for (int number = 0; number < count && number < MOST_ARGUMENTS; number++)
        note('a', arguments[number]);
}

/* Before version 2 (glibc 2.35), any auditor slows every call into a library. So there this one leaves. */
EXPORTED unsigned int la_version(unsigned int version) {
    if (version >= 2)
        return 2;
    note('o', "");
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
    return 0;
}

EXPORTED void la_activity(uintptr_t *cookie, unsigned int activity) {
    if (activity == LA_ACT_CONSISTENT)
        write_block();
}
