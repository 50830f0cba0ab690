# Whether the cluster's blobs and kept outputs hold what their names say. A damaged one is removed, so
# that the next upload replaces it. All of this runs in the worker's folder on the cluster.
#
#     checked/NAME        a large file's size and time when it was last found sound
#     trees/ID/checked    the same for all of a tree's files, so that an untouched tree costs one `stat`
# shellcheck shell=bash

large_bytes=1048576

stamps_of() { in_batches stat -c '%s %.9Y %n' -- ::: "$@" 2>/dev/null; }

# vouch PATH SIZE: it has just been hashed, under this name or another.
vouch() { (($2 < large_bytes)) || { mkdir -p checked && stamps_of "$1" >"checked/${1##*/}"; } 2>/dev/null; }

# remove_unless_named HASH PATH
remove_unless_named() {
    local name=${2##*/}
    [[ $1 != "${name%.x}" ]] || return 0
    rm -f -- "$2" "checked/$name"
    return 1
}

# check_large PATH SIZE STAMP: fails if it is damaged, or if `hash_until` (in $SECONDS) came first.
check_large() {
    local known hash seconds=0
    read -r known 2>/dev/null <"checked/${1##*/}" && [[ $known == "$3" ]] && return 0
    [[ ! ${hash_until-} ]] || (((seconds = hash_until - SECONDS) > 0)) || return 1
    hash=$(timeout "$seconds" sha256sum -- "$1" 2>/dev/null </dev/null) || (($? == 1)) || return 1
    remove_unless_named "${hash%% *}" "$1" || return 1
    vouch "$1" "$2"
    return 0
}

# check_blobs PATH...: fails unless all that are there proved sound.
check_blobs() {
    local size time path hash small=() status=0
    local -A hashes
    while read -r size time path; do
        if ((size < large_bytes)); then
            small+=("$path")
        else
            check_large "$path" "$size" "$size $time $path" || status=1
        fi
    done < <(stamps_of "$@")
    while read -r hash path; do hashes[$path]=$hash; done < <(in_batches sha256sum -- ::: "${small[@]}" 2>/dev/null)
    for path in "${small[@]}"; do remove_unless_named "${hashes[$path]}" "$path" || status=1; done
    return "$status"
}

# is_whole TREE: a site's purge, someone making room in kept/, or damage may have taken some of its files.
is_whole() {
    local paths=() path stamps
    mapfile -t paths 2>/dev/null <"$1/blobs" || return
    stamps=$(stamps_of "${paths[@]}") || return
    if [[ ! -e $1/checked || $stamps != "$(<"$1/checked")" ]]; then
        if check_blobs "${paths[@]}"; then
            printf '%s\n' "$stamps" 2>/dev/null >"$1/checked"
        else # what there was no time to hash is left to the job
            for path in "${paths[@]}"; do [[ -e $path ]] || return; done
        fi
    fi
    [[ -e $1/names ]] || return 0
    while IFS= read -r -d '' path; do [[ -L $1/$path ]] || return; done <"$1/names"
}

# require_whole TREE, by its full path: for a job, since a tree can be damaged while its units are queued.
require_whole() {
    (cd "${1%/trees/*}" && is_whole "trees/${1##*/}") && return 0
    echo "simweb: the cluster's copy of its files ($1) is damaged or incomplete. A retry uploads it again." >&2
    return 1
}
