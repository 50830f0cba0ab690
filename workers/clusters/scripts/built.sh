# Images and Python environments, built on the login node. It is read after login.sh.
#
#     built/KEY.RANDOM/    one build. Each has a new folder, as a killed worker's build may still be running
#     built/KEY            a link to the build that was finished
# shellcheck shell=bash

# patiently COMMAND...: the worker gives up on a login node that stays silent.
patiently() {
    local output=incoming/step.$BASHPID$RANDOM pid waited=0 code
    mkdir -p incoming
    "$@" </dev/null &>"$output" &
    pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        sleep 0.1
        ((++waited % 300)) || echo waiting
    done
    wait "$pid"
    code=$?
    echo "ran $code $(tail -c 1000000 "$output" | encoded)"
    rm -f "$output"
}

in_folder() { cd "$1" && "${@:2}"; }

# find_build KEY: tells its folder and digest. Sites purge scratch space file by file, so each is looked for.
find_build() {
    local path
    [[ -s built/$1/.files ]] || return 0
    while IFS= read -r -d '' path; do
        [[ -e built/$1/$path ]] || return 0
    done <"built/$1/.files"
    : >"built/$1/.used"
    echo "build $(readlink "built/$1") $(cat "built/$1/digest" 2>/dev/null)"
}

# finish_build KEY FOLDER
finish_build() {
    # shellcheck disable=SC2094
    (cd "built/$2" && find -L . -type f ! -name .files -print0 >.files 2>/dev/null)
    ln -sfn "$2" "built/$1" && find_build "$1"
}

image_digest() {
    set -o pipefail
    if [[ -d $1 ]]; then
        printf listing: && find "$1/" ! -type d -printf '%P %s %T@\0' | LC_ALL=C sort -z | sha256sum
    else
        printf sha256: && sha256sum <"$1"
    fi
}

# prune_builds SECONDS
prune_builds() {
    local path old=()
    touch -d "$1 seconds ago" cutoff
    for path in built/*.*; do [[ $path -nt cutoff || $path/.used -nt cutoff ]] || old+=("$path"); done
    throw_away "${old[@]}"
    for path in built/*; do [[ -e $path ]] || rm -f "$path"; done
}
