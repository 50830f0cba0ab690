# The first process in a unit's container:
#
#     entry.sh apptainer COMMAND...
#     entry.sh engine MARKER COMMAND...     under Docker or Podman
#
# A container ends with its first process. So after SIGTERM this one stays until all others have ended:
# a wrapper script dies at once, while its solver saves a checkpoint.
# Images differ, so it needs only a POSIX shell. Its names are long, as a unit's variables share them.
# shellcheck shell=sh

simweb_stopping=''

# Apptainer shows the host's processes too. Those of the container share its mount namespace.
others_remain() {
    for simweb_process in /proc/[0-9]*; do
        # shellcheck disable=SC3013
        [ "$simweb_process/ns/mnt" -ef /proc/self/ns/mnt ] || continue
        case ${simweb_process#/proc/} in 1 | "$$" | "$PPID") continue ;; esac
        read -r simweb_name <"$simweb_process/comm" || continue
        case $simweb_name in squashfuse* | fuse-overlayfs | fuse2fs | gocryptfs) ;; *) return 0 ;; esac
    done
    return 1
} 2>/dev/null

# How many of the container's processes the kernel has killed for memory, under cgroups v2 or v1.
memory_kills() {
    for simweb_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        [ -r "$simweb_file" ] || continue
        while read -r simweb_name simweb_count; do
            [ "$simweb_name" != oom_kill ] || echo "$simweb_count"
        done <"$simweb_file"
    done
}

if [ "$1" = apptainer ]; then
    # Whoever stops the unit signals each of its processes, and a second signal could cut a solver short.
    shift
    trap 'simweb_stopping=1' TERM
    (exec "$@")
    simweb_code=$?
else
    # An engine signals this process alone. It hands the signal on to its group, once.
    simweb_marker=$2
    shift 2
    simweb_kills=$(memory_kills)
    trap 'simweb_stopping=1; trap "" TERM; kill -TERM 0' TERM
    { (exec "$@") <&3 3<&- & } 3<&0
    wait "$!"
    simweb_code=$?
    if [ "$simweb_stopping" ]; then
        wait "$!"
        simweb_code=$?
    elif [ "$simweb_code" != 0 ] && [ "$(memory_kills)" != "$simweb_kills" ]; then
        : >"$simweb_marker"
    fi
fi
while [ "$simweb_stopping" ] && others_remain; do sleep 0.1 2>/dev/null; done
exit "$simweb_code"
