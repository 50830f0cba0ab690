# What the login node and jobs both do with a unit's files. Like the other scripts here, it needs
# only bash 4.2, coreutils and tar, and avoids starting processes, which is most of a short unit's cost.
# shellcheck shell=bash

# shellcheck source=verify.sh
. "${BASH_SOURCE[0]%/*}/verify.sh"

# in_batches COMMAND... ::: ITEM...: stays below the limit on a command's length.
in_batches() {
    local command=() status=0
    while [[ $1 != ::: ]]; do
        command+=("$1")
        shift
    done
    shift
    while (($#)); do
        "${command[@]}" "${@:1:500}" || status=1
        shift $(($# < 500 ? $# : 500))
    done
    return "$status"
}

# write_once FILE LINE: fails if the file is there already, whoever else is trying at that moment.
write_once() {
    local status=0
    set -C
    printf '%s\n' "$2" 2>/dev/null >"$1" || status=1
    set +C
    return "$status"
}

# return_tickets POOL PATH...: puts back in the ledger those whose units haven't started.
return_tickets() {
    local pool=$1 ticket unit tickets=() hints=()
    shift
    for ticket; do
        unit=units/${ticket##*.}
        [[ ! -d $unit || -e $unit/started ]] || { tickets+=("$ticket") && hints+=("$unit/wanted"); }
    done
    ((${#tickets[@]} == 0)) || {
        rm -f -- "${hints[@]}" && mkdir -p "queue/$pool" && mv -t "queue/$pool" -- "${tickets[@]}"
    }
}

# copy_tree TREE FOLDER. A tree is links to blobs under files/, and its own links under links/.
copy_tree() {
    require_whole "$1" || return
    cp -RLT --reflink=auto -- "$1/files" "$2" && { [[ ! -d $1/links ]] || cp -RPT -- "$1/links" "$2"; }
}

# set_times TREE FOLDER. That tree is an archive of empty files with the right times, and of all folders.
# Copying their attributes takes one process, where `touch` would take one for each file.
set_times() {
    local dated status outline
    require_whole "$1" && read -r outline <"$1/blobs" || return
    dated=$(mktemp -d "${TMPDIR:-/tmp}/times.XXXXXX") || return
    # In any other locale, tar could respell the names.
    LC_ALL=C tar -x --no-same-owner --warning=none -C "$dated" -f "$1/${outline##*/}" &&
        cp -RT --attributes-only --preserve=timestamps -- "$dated" "$2"
    status=$?
    rm -rf -- "$dated"
    return "$status"
}

# walk PATH: adds all but folders at or under PATH to `found`, and follows no link.
walk() {
    local item
    if [[ -L $1 || ! -d $1 || ! -r $1 ]]; then
        [[ ! -L $1 && ! -e $1 ]] || found+=("$1")
        return 0
    fi
    for item in "$1"/* "$1"/.[!.]* "$1"/..?*; do walk "$item"; done
}

# survey START FOLDERS GLOB...: in a unit's folder, describes the files of FOLDERS and those under START
# that match a glob. Each record is three fields that end in NUL, and the last one is `end`.
survey() {
    local start=$1 folder pattern path found=() files=() real before hash number=0
    for folder in $2; do
        [[ -e $folder || -L $folder ]] || printf 'deleted\0%s\0\0' "$folder"
        walk "$folder"
    done
    shift 2
    local IFS=
    for pattern; do
        before=${#found[@]}
        if [[ /$pattern/ != */../* ]]; then
            for path in "$start"/$pattern; do walk "${path%/}"; done
        fi
        ((${#found[@]} > before)) || printf 'unmatched\0%s\0\0' "$pattern"
    done
    for path in "${found[@]}"; do
        if [[ -L $path ]]; then
            real=$(readlink -m -- "$path")
            real=${real#"$(pwd -P)"/}
            printf 'link\0%s\0%s\0real\0%s\0%s\0' "$path" "$(readlink -- "$path")" "$path" "$real"
            [[ $real == /* || ! -f $path ]] || files+=("$path")
        elif [[ ! -r $path ]]; then
            printf 'unreadable\0%s\0\0' "$path"
        elif [[ -f $path ]]; then
            files+=("$path")
        else
            printf 'special\0%s\0\0' "$path"
        fi
    done
    if ((${#files[@]})); then
        in_batches stat -L --printf 'stat\0%n\0%s %a %y\0' -- ::: "${files[@]}" || return
        while IFS=' ' read -r hash _; do
            printf 'hash\0%s\0%s\0' "${files[number++]}" "${hash#\\}"
        done < <(in_batches sha256sum -- ::: "${files[@]}")
        ((number == ${#files[@]})) || return
    fi
    printf 'end\0\0\0'
}

# kill_strays TEXT: finds, by this text in their environment, a unit's processes that left its group.
kill_strays() {
    local path
    # shellcheck disable=SC2013
    for path in $(grep -lszF -- "$1" /proc/[0-9]*/environ 2>/dev/null </dev/null); do
        kill -KILL "${path//[^0-9]/}" 2>/dev/null
    done
}

shopt -s nullglob globstar
