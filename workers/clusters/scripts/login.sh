# What the worker asks of the login node, in the worker's folder there. Answers are lines of
# `KIND KEY VALUE...`, with free text in base64. Every function can be repeated, as a reply may be lost.
#
#     blobs/  trees/    snapshots and inputs, each uploaded once
#     queue/POOL/       the ledger: a ticket for each unit that no allocation has claimed
#     units/LEASE/      a unit's private folder, with its log and exit file
#     jobs/NAME/        a submit command, its script and its receipt
#     ../kept/          outputs of `keep: host`
# shellcheck shell=bash disable=SC2154

# shellcheck source=files.sh
. "${BASH_SOURCE[0]%/*}/files.sh"

# A worker that was started inside a job would pass that job's shape on to the ones that it submits,
# and these settings would filter or reshape the scheduler's replies.
for name in ${!SLURM_@} ${!SQUEUE_@} ${!SCANCEL_@} ${!SACCT_@} ${!PBS_@} ${!OAR_@} ${!LSB_@} ${!PMI@}; do
    case $name in
    SLURM_CONF* | SLURM_JWT | SLURM_CLUSTERS | PBS_CONF* | PBS_DEFAULT | PBS_SERVER | PBS_EXEC) ;;
    OAR_JOB_KEY_FILE | LSB_DEFAULT* | LSB_CONFDIR | LSB_SHAREDIR) ;;
    *) unset "$name" ;;
    esac
done
unset SBATCH_WAIT SBATCH_ARRAY_INX

encoded() { base64 -w0 -- "$@" 2>/dev/null; }

# tell KIND KEY FILE: the file's one line, once it is whole.
tell() {
    local line
    [[ ! -s $3 ]] || ! IFS= read -r line <"$3" || printf '%s %s %s\n' "$1" "$2" "$line"
}

# Removing a large folder must not hold up a poll.
throw_away() {
    local bin=trash/$BASHPID$RANDOM path present=()
    for path; do [[ ! -e $path ]] || present+=("$path"); done
    ((${#present[@]})) || return 0
    mkdir -p "$bin" && in_batches mv -t "$bin" -- ::: "${present[@]}"
    { rm -rf "$bin" || { chmod -R u+rwX "$bin" && rm -rf "$bin"; }; } </dev/null &>/dev/null &
}

list_contents() {
    local folder
    for folder in jobs/*; do
        tell plan - "$folder/plan"
    done
    for folder in queue/*/*; do
        echo "ticket ${folder##*.} ${folder#queue/}"
    done
    for folder in units/*; do
        [[ -e $folder/failed && -e $folder/closed ]] || echo "unit ${folder#units/}"
    done
}

# write_plan NAME PLAN SCRIPT COMMAND. All plans are written before any is submitted, for the next worker.
write_plan() {
    [[ ! -s jobs/$1/plan ]] || return 0
    mkdir -p "jobs/$1" && printf '%s\n' "$3" >"jobs/$1/script" && chmod +x "jobs/$1/script" &&
        printf '%s\n' "$4" >"jobs/$1/submit" && printf '%s\n' "$2" >"jobs/$1/plan"
}

# submit NAME: runs the command only the first time, and tells what it said every time.
submit() {
    local folder=jobs/$1 code
    if [[ -s $folder/plan ]] && mkdir "$folder/tried" 2>/dev/null; then
        (cd "$folder" && exec timeout 120 bash submit </dev/null >said 2>complained)
        code=$?
        echo "$code $(encoded "$folder/said") $(encoded "$folder/complained")" >"$folder/receipt"
    fi
    tell receipt "$1" "$folder/receipt"
}

ask_scheduler() {
    local said
    said=$(
        timeout 120 bash -s <<<"{ $1"$'\n} </dev/null' 2>complained | encoded
        exit "${PIPESTATUS[0]}"
    )
    echo "status - $? $said $(encoded complained)"
}

cancel() { timeout 120 bash -s <<<"{ $1"$'\n} </dev/null' &>/dev/null; }

look_at_job() {
    tell began "$1" "jobs/$1/began"
    [[ ! -e jobs/$1/retired ]] || echo "retired $1"
}

retire() { : >"jobs/$1/retired"; }

# job_log NAME ELEMENT JOBS: what its script said, or else, if it is the only job, what the scheduler did.
job_log() {
    local files=()
    (($3 > 1)) || files=("jobs/$1"/log*)
    [[ ! -s jobs/$1/output.$2 ]] || files=("jobs/$1/output.$2")
    printf 'said %s %s ' "$1" "$2"
    ((${#files[@]} == 0)) || cat -- "${files[@]}" 2>/dev/null | tail -c 4000 | encoded
    echo
}

# withdraw LEASE: writes the file that a job must write to start it, so exactly one of the two wins.
withdraw() { write_once "units/$1/started" withdrawn; }

stop() { [[ ! -d units/$1 ]] || : >"units/$1/stop"; }

# look LEASE LOG_FROM LOG_TO PROGRESS_FROM PROGRESS_TO. Follow it with read_streams.
streams=()
declare -A wanted
look() {
    local lease=$1 unit=units/$1
    if [[ ! -e $unit/started ]]; then
        [[ -d $unit ]] || echo "missing $lease"
    else
        [[ -s $unit/started ]] || echo "started $lease unknown"
        tell started "$lease" "$unit/started"
        tell exit "$lease" "$unit/exit"
        [[ ! -s $unit/log ]] || { streams+=("$unit/log") && wanted[$unit/log]="$2 $3"; }
        [[ ! -s $unit/progress.jsonl ]] ||
            { streams+=("$unit/progress.jsonl") && wanted[$unit/progress.jsonl]="$4 $5"; }
    fi
}

# read_streams BUDGET: each stream's size and new bytes. They share the budget, so that none starves.
read_streams() {
    local size path from to name share=$(($1 / (${#streams[@]} + 1) + 65536))
    while read -r size path; do
        from=${wanted[$path]% *} to=${wanted[$path]#* } name=${path#units/}
        ((to = to < size ? to : size, to = to < from + share ? to : from + share))
        printf 'stream %s %s %s ' "${name%/*}" "${name#*/}" "$size"
        ((to <= from)) ||
            dd if="$path" bs=64K iflag=skip_bytes,count_bytes skip="$from" count=$((to - from)) 2>/dev/null |
            encoded
        echo
    done < <(in_batches stat -L -c '%s %n' -- ::: "${streams[@]}" 2>/dev/null)
}

discard_units() {
    local lease tickets=() folders=() ticket
    local -A going
    for lease; do
        going[$lease]=1
        if [[ -e units/$lease/failed ]]; then : >"units/$lease/closed"; else folders+=("units/$lease"); fi
    done
    for ticket in queue/*/*; do [[ ! ${going[${ticket##*.}]} ]] || tickets+=("$ticket"); done
    in_batches rm -f -- ::: "${tickets[@]}"
    throw_away "${folders[@]}"
}

# An allocation that was killed may have claimed units that it never started.
discard_jobs() {
    local name held pool
    for name; do
        for held in "jobs/$name"/held.*; do
            ! read -r pool <"$held/.pool" || return_tickets "$pool" "$held"/* || exit
        done 2>/dev/null
    done
    throw_away "${@/#/jobs/}"
}

# Reads the names of trees and blobs, and tells which are here and not damaged.
find_present() {
    # The worker gives up on a login node that stays silent for much longer.
    local kind name blobs=() paths=() hash_until=$((SECONDS + 200))
    while read -r kind name; do
        if [[ $kind == tree ]]; then
            is_whole "trees/$name" || throw_away "trees/$name"
            [[ ! -d trees/$name ]] || { : >"trees/$name/used" && echo "tree $name"; }
        else
            blobs+=("$name")
            [[ ! -e ../kept/$name ]] || paths+=("../kept/$name")
            [[ ! -e blobs/$name ]] || paths+=("blobs/$name")
        fi
    done < <(cat)
    check_blobs "${paths[@]}"
    for name in "${blobs[@]}"; do
        if [[ -e ../kept/$name ]]; then
            echo "kept $name"
        elif [[ -e blobs/$name ]]; then
            echo "blob $name"
        fi
    done
}

# Unpacks an upload aside and then moves it in, so that nothing is ever seen half written.
receive() {
    local new=incoming/$BASHPID$RANDOM path pool fresh=() tickets
    # shellcheck disable=SC2064
    trap "rm -rf $new" EXIT
    mkdir -p "$new" && tar -xm --no-same-owner -C "$new" -f - || return
    [[ -e $new/whole ]] || { echo 'the upload was cut short' >&2 && return 1; }
    in_batches mv -f -t blobs -- ::: "$new"/blobs/* || return
    for path in "$new"/trees/*; do [[ -d trees/${path##*/} ]] || fresh+=("$path"); done
    in_batches mv -t trees -- ::: "${fresh[@]}" || return
    # Tickets go first: one is void until its unit's folder is there.
    fresh=()
    for pool in "$new"/queue/*; do
        tickets=()
        for path in "$pool"/*; do
            [[ -d units/${path##*.} ]] || { tickets+=("$path") && fresh+=("$new/units/${path##*.}"); }
        done
        mkdir -p "queue/${pool##*/}" && in_batches mv -f -t "queue/${pool##*/}" -- ::: "${tickets[@]}" || return
    done
    in_batches mv -t units -- ::: "${fresh[@]}"
}

# list_files LEASE FOLDERS: with FOLDERS, looks now; without, gives the list that the job made.
list_files() (
    cd "units/$1" 2>/dev/null || exit 0
    printf 'files %s ' "$1"
    if [[ ! $2 ]]; then
        encoded files
    else
        # shellcheck source=/dev/null
        . ./unit.sh
        # Its job is over. With no scheduler, nothing else would end what a killed job left running.
        if [[ $2 == out* ]]; then kill_strays "SIMWEB_NODEFILE=$PWD/"; else unit_outputs=(); fi
        survey "$unit_start" "$2" "${unit_outputs[@]}" 2>/dev/null | encoded
    fi
    echo
)

# send_trace LEASE BYTES
send_trace() {
    printf 'trace %s ' "$1"
    [[ ! -s units/$1/trace ]] || head -c "$2" -- "units/$1/trace" | encoded
    echo
}

list_result_files() {
    local when
    for when in before after; do
        [[ -e units/$1/results.$when ]] || continue
        printf '%s %s ' "$when" "$1"
        encoded "units/$1/results.$when"
        echo
    done
}

# send_growing_file LEASE MOST_BYTES GLOB FOLDER...: the one file that matches in the first folder that has any.
send_growing_file() (
    cd -P "units/$1" 2>/dev/null || exit 0
    IFS=
    for folder in "${@:4}"; do
        found=()
        for path in "$folder"/$3; do [[ ! -f $path ]] || found+=("$path"); done
        ((${#found[@]} == 0)) || break
    done
    ((${#found[@]} == 1)) && [[ $(readlink -f -- "${found[0]}") == "$PWD"/* ]] || exit 0
    (($(stat -L -c %s -- "${found[0]}") > $2)) || head -c "$2" -- "${found[0]}" 2>/dev/null || true
)

# A failed unit's folder stays, and its `stop` file ends whatever may still run there.
mark_failed() { [[ ! -d units/$1 ]] || : >"units/$1/failed" 2>"units/$1/stop"; }

# keep PATH SIZE NAME: replaces any earlier file of that name, which may have been damaged since.
keep() {
    local draft=../kept/$3.$$
    if [[ ! $1 -ef ../kept/$3 ]]; then
        [[ $(stat -L -c %s -- "$1" 2>/dev/null) == "$2" ]] && mkdir -p -m 700 ../kept || return 0
        # A file with other names could be changed through them.
        { [[ ! -L $1 && $(stat -c %h -- "$1") == 1 ]] && ln -f -- "$1" "$draft" 2>/dev/null; } ||
            cp -L --remove-destination -- "$1" "$draft" || return 0
        touch -c "$draft" && mv -f -- "$draft" "../kept/$3" || return 0
        vouch "../kept/$3" "$2"
    fi
    echo "kept $3"
}

send_files() { tar -ch --hard-dereference --ignore-failed-read --no-unquote --null -T - -f - 2>/dev/null; }

# peek LEASE: the size, time and name of its files.
peek() {
    local found=()
    cd "units/$1" && walk out && walk work || return
    in_batches stat --printf '%f %Y %s %n\0' -- ::: "${found[@]:0:100000}" 2>/dev/null || true
}

# peek_at LEASE PATH BYTES OFFSET
peek_at() {
    cd -P "units/$1" || return
    [[ -f $2 && $(readlink -f -- "$2") == "$PWD/$2" ]] || { echo 'it is not a regular file' >&2 && return 1; }
    stat -c %s -- "$2" && dd if="$2" bs=65536 iflag=skip_bytes,count_bytes count="$3" skip="$4" 2>/dev/null
}

# prune FAILED_SECONDS CACHE_SECONDS KEPT_SECONDS, the last 0 for ever. Never at the same time as an upload.
prune() {
    local path tree old=() links renew=172800
    # A site's purge must not take these for abandoned.
    touch -c -- blobs trees queue units jobs "${BASH_SOURCE[0]%/*}"/*
    touch -d "$1 seconds ago" cutoff
    for path in units/*/closed; do [[ $path -nt cutoff ]] || old+=("${path%/*}"); done
    touch -d "$2 seconds ago" cutoff
    for path in units/*/trees; do
        [[ -e ${path%/*}/exit || -e ${path%/*}/closed ]] || while read -r tree; do : >"trees/$tree/used"; done <"$path"
    done 2>/dev/null
    for tree in trees/*; do [[ $tree/used -nt cutoff ]] || old+=("$tree"); done
    throw_away "${old[@]}" incoming/*
    # A file whose time changes is hashed again, so those in use are renewed only as often as they must be.
    ((renew = $2 < renew ? $2 : renew, renew = $3 && $3 < renew ? $3 : renew))
    touch -d "$((renew / 2)) seconds ago" renewed
    for tree in trees/*; do
        mapfile -t links <"$tree/blobs"
        old=()
        for path in "${links[@]}"; do [[ $path -nt renewed ]] || old+=("$path"); done
        in_batches touch -c -- ::: "${old[@]}"
    done
    old=()
    for path in blobs/*; do [[ $path -nt cutoff ]] || old+=("$path"); done
    for path in trash/*; do [[ $path -nt cutoff ]] || old+=("$path"); done
    if (($3)) && touch -d "$3 seconds ago" cutoff; then
        for path in ../kept/*; do [[ $path -nt cutoff ]] || old+=("$path"); done
    fi
    in_batches rm -rf -- ::: "${old[@]}" 2>/dev/null
    old=()
    for path in queue/*/*; do [[ -d units/${path##*.} ]] || old+=("$path"); done
    for path in checked/*; do [[ -e blobs/${path##*/} || -e ../kept/${path##*/} ]] || old+=("$path"); done
    in_batches rm -f -- ::: "${old[@]}"
}
