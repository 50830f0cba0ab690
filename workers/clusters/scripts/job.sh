# What a batch job runs:
#
#     job.sh ROOT NAME unit LEASE                       one unit
#     job.sh ROOT NAME pack POOL LANES SECONDS IDLE     units from the ledger, LANES at a time
#     job.sh ROOT NAME check                            nothing: it shows that jobs run, for --check
#     job.sh ROOT NAME hold SECONDS                     nothing: it holds resources for other jobs
#
# A unit runs only after its `started` file has been created, which only one job can do. So it starts
# once, even if its job is submitted twice or requeued.
# shellcheck shell=bash disable=SC2154,SC2015

root=$1 job=$1/jobs/$2 job_name=$2 mode=$3 library=${BASH_SOURCE[0]%/*}
shift 3
# shellcheck source=files.sh
. "$library/files.sh"
cd "$root" || exit

began=$SIMWEB_JOB_BEGAN closing=0 signalled='' cpu_model='' temporary='' auditor='' claimed=()
unset SIMWEB_JOB_BEGAN
export PATH=$PATH:$library
# These run for each unit. They are looked up once, and spared from loading a locale.
hash cat mv
# Schedulers warn with any of these before they kill.
warnings=(TERM INT HUP USR2 XCPU)
trap 'signalled=1' "${warnings[@]}"

read_clock() {
    now=${EPOCHREALTIME:-$(date +%s.%N)}
    now=${now/,/.}
    local fraction=${now#*.}
    millis=${now%.*}${fraction:0:3}
}

find_cpu_model() {
    local label value
    while IFS=: read -r label value && [[ $label ]]; do
        [[ $label == 'model name'* ]] && cpu_model=${value# } && return
    done </proc/cpuinfo
}

# Sets `auditor` if this node can load it without a word. Most glibcs before 2.30 crash at it.
find_auditor() {
    local build=$library/auditor-$HOSTTYPE.so
    [[ -r $build ]] || return 0
    [[ $(ulimit -c 0; LD_AUDIT=$build /bin/sh -c 'echo ran' 2>&1) == ran ]] 2>/dev/null && auditor=$build
}

# One line for each CPU of the allocation.
list_nodes() {
    local node count
    if [[ $mode == unit && -r ${OAR_NODEFILE:-${PBS_NODEFILE:-${LSB_DJOB_HOSTFILE:-}}} ]]; then
        cat "${OAR_NODEFILE:-${PBS_NODEFILE:-$LSB_DJOB_HOSTFILE}}"
        return
    fi
    local nodes=("${SLURMD_NODENAME:-$HOSTNAME}")
    ((${SLURM_JOB_NUM_NODES:-1} == 1)) || mapfile -t nodes < <(scontrol show hostnames)
    for node in "${nodes[@]}"; do
        for ((count = 0; count < unit_cpus; count++)); do echo "$node"; done
    done
}

# begin LEASE: sets `unit`.
begin() {
    unit=$root/units/$1
    read_clock
    write_once "$unit/started" "$job_name $now $cpu_model"
}

# Sets `temporary` to an empty folder, which serves a lane's units in turn. It lies in the job's own TMPDIR,
# unless that would leave no room for the name of a socket.
prepare_temporary() {
    local left=() parent=${TMPDIR:-/tmp}
    [[ ! $temporary ]] || left=("$temporary"/* "$temporary"/.[!.]* "$temporary"/..?*)
    [[ -d $temporary && -w $temporary ]] && ((${#left[@]} == 0)) && return
    remove_temporary
    ((${#parent} <= 50)) && [[ -d $parent && -w $parent ]] || parent=/tmp
    temporary=$(mktemp -d "$parent/simweb-XXXXXX")
}

remove_temporary() {
    [[ ! $temporary ]] || rm -rf -- "$temporary" || { chmod -R u+rwX "$temporary" && rm -rf -- "$temporary"; }
    temporary=''
} 2>/dev/null

give_up() {
    echo "$1" >"$unit/cause"
    exit "$2"
}

# launch COMMAND...: for unit.sh, once it has set the unit's variables.
launch() {
    type -P -- "$1" >/dev/null || [[ $1 == */* ]] || echo no-command >"${SIMWEB_NODEFILE%/*}/cause"
    if : >"${SIMWEB_NODEFILE%/*}/trace"; then
        export SIMWEB_TRACE=${SIMWEB_NODEFILE%/*}/trace
        [[ ! $auditor ]] || export LD_AUDIT=${LD_AUDIT-$auditor}
    fi
    exec -- "$@"
}

# Sets `child`, which leads a process group, and opens descriptor 5, which ends when the log is whole.
# The log goes through a pipe because `echo >/dev/stderr` would truncate a file.
start_unit() {
    coproc logger {
        trap '' "${warnings[@]}"
        exec -c cat 3>&1 >>"$unit/log"
    }
    local to=${logger[1]} from=${logger[0]}
    exec 4>&"$to" 5<&"$from" {to}>&- {from}<&-
    set -m
    {
        # A unit's other nodes would lack the folder.
        [[ ! $temporary ]] || ((unit_nodes > 1)) || export TMPDIR=$temporary
        lay_out || give_up unprepared 1
        list_result_files before
        list_nodes >"$unit/nodes"
        cd "$unit/$unit_start" || give_up unprepared 1
        export SIMWEB_JOB=$job_name
        run
    } </dev/null >&4 2>&4 4>&- 5<&- &
    child=$!
    set +m
    exec 4>&-
}

# list_result_files before|after: a file that is the same in both lists was not written by the unit.
list_result_files() {
    ((${#unit_results[@]} == 0)) || (cd "$unit" && survey . '' "${unit_results[@]}" >"results.$1")
}

# Sets `cause` if the unit has to be stopped.
find_cause() {
    local sizes
    if [[ ! -e $unit/unit.sh ]]; then
        cause=stop unit_grace=0
    elif [[ -e $unit/stop ]]; then
        cause=stop
    elif [[ $signalled ]]; then
        cause=signal
    elif ((unit_time && millis - unit_began > unit_time)); then
        cause='time'
    elif ((closing && millis / 1000 >= closing)); then
        cause=allocation
    elif ((unit_idle)); then
        sizes=$(stat -c %s -- "$unit/log" "$unit/progress.jsonl" 2>&1)
        [[ $sizes == "$last_sizes" ]] || last_sizes=$sizes heard=$millis
        ((millis - heard <= unit_idle)) || cause=idle
    fi
}

# A process closes its output just before it ends, and by then the kernel has flagged it as exiting.
is_running() {
    local stat fields
    kill -0 "$1" || return
    read -r stat <"/proc/$1/stat" || return 0
    read -ra fields <<<"${stat##*) }"
    ((!(fields[6] & 4)))
}

# Raises `peak`, in KiB, or empties it for good if the unit's work isn't all below `child`.
measure_memory() {
    local pids=("$child") number pid path below text label held=0 shared_out=0
    for ((number = 0; number < ${#pids[@]}; number++)); do
        pid=${pids[number]} text=''
        for path in "/proc/$pid"/task/*/children; do
            below=()
            read -ra below <"$path"
            pids+=("${below[@]}")
        done
        read -r -d '' text <"/proc/$pid/status"
        [[ $text != $'Name:\tsrun\n'* ]] || { peak='' && return; }
        [[ $text =~ VmHWM:[^0-9]*([0-9]+) ]] && ((BASH_REMATCH[1] > peak)) && peak=${BASH_REMATCH[1]}
        for label in RssAnon RssShmem; do
            [[ $text =~ $label:[^0-9]*([0-9]+) ]] && ((held += BASH_REMATCH[1]))
        done
    done
    ((held > peak)) || return
    # Pages that forks share were counted many times. Sharing them out is slow, so it is done only now.
    for pid in "${pids[@]}"; do
        text=''
        read -r -d '' text <"/proc/$pid/smaps_rollup"
        [[ $text =~ Pss:[^0-9]*([0-9]+) ]] && ((shared_out += BASH_REMATCH[1]))
    done
    ((held = shared_out && shared_out < held ? shared_out : held, peak = held > peak ? held : peak))
}

# Returns when its command has ended, or, if it is being stopped, when all of it has or its grace is over.
watch_unit() {
    local unit_began=$millis heard=$millis last_sizes='' deadline pause=0 measure_at=$((millis + 400))
    while :; do
        if [[ $logging ]]; then
            read -r -t 0.5 -u 5
            (($? > 128)) || logging=''
        else
            sleep "0.$((pause < 4 ? pause++ : 4))1"
        fi
        read_clock
        if [[ $cause ]]; then
            kill -0 -- "-$child" && ((millis < deadline)) || return
        elif [[ $signalled ]] || is_running "$child"; then
            [[ $mode != pack ]] || put_back
            if [[ $peak ]] && ((millis >= measure_at)); then
                measure_memory
                measure_at=$((millis + (millis - unit_began < 50000 ? (millis - unit_began) / 5 : 10000)))
            fi
            find_cause
            deadline=$((millis + unit_grace))
            [[ ! $cause ]] || kill -TERM -- "-$child"
        else
            return
        fi
    done
}

# Sets `code`. Nothing that the unit started survives this.
end_unit() {
    kill -KILL -- "-$child"
    [[ $mode == pack && ! $cause$logging ]] || kill_strays "SIMWEB_NODEFILE=$unit/"
    [[ ! $logging ]] || read -r -t 5 -u 5
    exec 5<&-
    wait "$child"
    code=$?
    [[ $cause || ! $signalled ]] || cause=signal
}

# The exit file comes last, and says what else there is, since NFS may show it first.
run_unit() {
    local cause='' logging=1 child code before after log_size=0 listed=0 folders=out found=() unit_results=()
    # shellcheck source=/dev/null
    . "$unit/unit.sh"
    local peak=0
    ((unit_nodes == 1)) && [[ -e /proc/$$/task/$$/children ]] || peak=''
    : >>"$unit/progress.jsonl"
    prepare_temporary
    times >"$unit/times"
    {
        start_unit
        watch_unit
        end_unit
    } 2>/dev/null
    if [[ ! -e $unit/unit.sh ]]; then
        rm -rf -- "$unit"
        return 1
    fi
    # Of the shell itself and then of its children, before the unit and after it.
    times >>"$unit/times"
    { read -r && read -r before && read -r && read -r after; } <"$unit/times"
    [[ $cause || ! -s $unit/cause ]] || read -r cause <"$unit/cause"
    [[ ! -s $unit/log ]] || log_size=$(stat -c %s -- "$unit/log")
    [[ $code == 0 && ! $cause ]] || folders='out checkpoint'
    found=("$unit"/out/* "$unit"/out/.[!.]* "$unit"/out/..?*)
    if [[ $folders != out || -L $unit/out || ! -d $unit/out ]] || ((${#found[@]} + ${#unit_outputs[@]})); then
        listed=1
        (cd "$unit" && survey "$unit_start" "$folders" "${unit_outputs[@]}" >files)
    fi
    list_result_files after
    echo "$code ${cause:--} $now $log_size $listed ${peak:-0} $before $after end" >"$unit/exit"
    return "$code"
}

# fits TICKET: a ticket is named ORDER.SECONDS.LEASE. A unit with no time limit
# isn't started in the allocation's last tenth.
fits() {
    local seconds=${1%.*}
    seconds=${seconds##*.}
    read_clock
    ((millis / 1000 + (seconds ? seconds : lifetime / 10) <= closing))
}

is_retired() { [[ $signalled || -e $job/retired || ! -d $job ]]; }

# Claims the next of `tickets` by renaming them into the lane's folder, which only one lane can do.
# A rename costs a process, so very short units are claimed a batch at a time.
claim() {
    local ticket chosen=()
    while ((next < ${#tickets[@]} && ${#chosen[@]} < batch)); do
        ticket=${tickets[next++]}
        [[ -e $ticket && -d units/${ticket##*.} ]] && fits "$ticket" || continue
        # A busy lane leaves alone a ticket that another is reaching for.
        write_once "units/${ticket##*.}/wanted" '' || ((!busy)) || continue
        chosen+=("$ticket")
    done
    ((${#chosen[@]})) || return
    LC_ALL=C mv -t "$held" -- "${chosen[@]}" 2>/dev/null
    # Over NFS a rename that worked can report failure, so only its effect counts.
    for ticket in "${chosen[@]##*/}"; do [[ ! -e $held/$ticket ]] || claimed+=("$held/$ticket"); done
}

# No claimed unit waits behind one that turns out to be long.
put_back() {
    return_tickets "$pool" "${claimed[@]}"
    claimed=() batch=0
}

run_claimed() {
    local ticket
    while ((${#claimed[@]})) && ! is_retired && fits "${claimed[0]}"; do
        ticket=${claimed[0]} claimed=("${claimed[@]:1}")
        ((busy)) || : >"$job/lane.$number"
        busy=1 took=1
        begin "${ticket##*.}" && run_unit
        ((batch += batch < 16))
    done
    ((${#claimed[@]} == 0)) || { put_back && batch=1; }
}

# A lane's file is empty while it works, and otherwise says since when it has been idle.
lane() {
    local number=$1 held=$job/held.$1 tickets next batch=1 busy=1 took pause
    trap 'signalled=1' "${warnings[@]}"
    mkdir -p "$held" && echo "$pool" >"$held/.pool" || return
    until is_retired; do
        tickets=("queue/$pool"/*) next=0 took=''
        while ! is_retired && claim; do run_claimed; done
        [[ $took ]] && continue
        ((!busy)) || { echo "$SECONDS" >"$job/lane.$number" && pause=1; }
        busy=0
        sleep "0.$((pause < 9 ? pause++ : 9))"
    done
    remove_temporary
}

all_idle() {
    local number since
    for ((number = 0; number < lanes; number++)); do
        [[ -s $job/lane.$number ]] && read -r since <"$job/lane.$number" || return
        ((SECONDS - since > idle)) || return
    done
}

# A lane that was killed leaves its unit with no result, which only the allocation's end can tell.
any_dead() {
    local pid
    for pid; do kill -0 "$pid" 2>/dev/null || return 0; done
    return 1
}

pack() {
    pool=$1 lanes=$2 lifetime=$3 idle=$4
    # Units get time to save a checkpoint before the scheduler ends the job.
    closing=$((began + lifetime - (lifetime > 1200 ? 60 : lifetime / 20)))
    # Each unit's MPI would bind its ranks to the same first cores.
    export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none I_MPI_PIN=0
    export MV2_ENABLE_AFFINITY=0 MVP_ENABLE_AFFINITY=0
    unset OMP_PROC_BIND OMP_PLACES GOMP_CPU_AFFINITY KMP_AFFINITY HYDRA_BINDING
    local number pids=()
    for ((number = 0; number < lanes; number++)); do
        lane "$number" &
        pids+=($!)
    done
    until is_retired || all_idle || any_dead "${pids[@]}"; do sleep 0.5; done
    : >"$job/retired"
    [[ ! $signalled ]] || kill "${pids[@]}" 2>/dev/null
    until wait; do :; done
    kill_strays "SIMWEB_JOB=$job_name"
}

find_cpu_model
find_auditor
case $mode in
unit)
    begin "$1" || exit 0
    run_unit
    status=$?
    remove_temporary
    exit "$status"
    ;;
pack)
    echo "$began 0" >"$job/began"
    pack "$@"
    ;;
check)
    echo "$HOSTNAME" >"$job/node"
    echo "$began 0" >"$job/began"
    ;;
hold)
    echo "$began $(wc -l <"$OAR_NODEFILE")" >"$job/began"
    exec sleep "$1"
    ;;
esac
