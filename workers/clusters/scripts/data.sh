# Looks at a task's `data` path on the login node. The worker makes a fingerprint of what is found, by the
# formula that it uses for its own machine's files.
# shellcheck shell=bash

# survey_data PATH HASHED_BYTES END_BYTES SECONDS. Each record is three fields that end in NUL:
#
#     hash    -     SHA256        a file of up to HASHED_BYTES
#     ends    -     BASE64        a larger file's first and last END_BYTES
#     folder  REAL  -             the records that follow are of this folder, or of one that a link leads to
#     link    PATH  REAL          a link to a folder, before its `stat`
#     stat    PATH  SIZE MTIME
#     end     -     -             missing if the survey failed or took over SECONDS
survey_data() {
    local deadline=$((SECONDS + $4)) hash
    if [[ -d $1 ]]; then
        survey_data_folders "$1" || return 0
    elif [[ -f $1 && -r $1 ]] && (($(stat -L -c %s -- "$1") <= $2)); then
        hash=$(sha256sum <"$1") || return 0
        printf 'hash\0\0%s\0' "${hash%% *}"
    elif [[ -e $1 ]]; then
        stat_data -L -- "$1" || return 0
        if [[ -f $1 && -r $1 ]]; then
            printf 'ends\0\0%s\0' "$({ head -c "$3" -- "$1" && tail -c "$3" -- "$1"; } | base64 -w0)"
        fi
    fi
    printf 'end\0\0\0'
}

stat_data() { stat --printf 'stat\0%n\0%s %.9Y\0' "$@"; }

# survey_data_folders PATH: the folder, and then each folder that a link leads to, once.
survey_data_folders() {
    local folders=() batch=() next=0 real
    local -A is_queued=()
    queue_data_folder "$1" || return
    while ((next < ${#folders[@]})); do
        printf 'folder\0%s\0\0' "${folders[next]}"
        survey_data_path "${folders[next++]}" && flush_data_batch || return
    done
}

# queue_data_folder PATH: also sets `real` to its real path.
queue_data_folder() {
    IFS= read -r -d '' real < <(readlink -fz -- "$1") || return
    [[ ${is_queued[$real]} ]] || folders+=("$real")
    is_queued[$real]=1
}

# survey_data_path PATH: all at or under it but folders that can be read. It enters no link.
survey_data_path() {
    local item
    if [[ -f $1 ]]; then
        batch+=("$1")
    elif [[ -L $1 && ! -e $1 ]]; then
        stat_data -- "$1" || return
    elif [[ -L $1 && -d $1 ]]; then
        queue_data_folder "$1" || return
        printf 'link\0%s\0%s\0' "$1" "$real"
        batch+=("$1")
    elif [[ -d $1 && -r $1 ]]; then
        for item in "$1"/* "$1"/.[!.]* "$1"/..?*; do survey_data_path "$item" || return; done
    else
        batch+=("$1")
    fi
    ((SECONDS < deadline)) || return
    ((${#batch[@]} < 500)) || flush_data_batch
}

flush_data_batch() {
    ((${#batch[@]} == 0)) || stat_data -L -- "${batch[@]}" || return
    batch=()
}
