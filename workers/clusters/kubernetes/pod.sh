# A pod's first process. It runs no unit: the worker logs in and starts those. It keeps the pod alive for
# as long as it is of use, and passes on the signal that warns of its end.
#
#     pod.sh FOLDER EMPTY_SECONDS HOLD_SECONDS
#
# With no word from the worker, the pod ends after EMPTY_SECONDS, or after HOLD_SECONDS if it holds results.
# shellcheck shell=bash

folder=$1 empty_seconds=$2 hold_seconds=$3 ending='' needed_at=0
trap 'ending=1' TERM INT
shopt -s nullglob

lacking=()
((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 402)) || lacking+=('bash 4.2')
[[ $(stat --version 2>&1) == *coreutils* ]] || lacking+=('GNU coreutils')
[[ $(tar --version 2>&1) == *GNU* ]] || lacking+=('GNU tar')
for name in grep setsid; do type -P "$name" >/dev/null || lacking+=("$name"); done
if ((${#lacking[@]})); then
    IFS=,
    listed=${lacking[*]}
    echo "the image lacks ${listed//,/, }"
    exit 127
fi
cd "$folder" && mkdir -p home || exit

# Sets `running`. A process id may be from before a restart of the container.
find_running() {
    local file pid
    running=()
    for file in worker/jobs/*/pid; do
        read -r pid <"$file" && grep -qs job.sh "/proc/$pid/cmdline" && running+=("$pid")
    done 2>/dev/null
}

until [[ -e released ]]; do
    find_running
    units=(worker/units/*)
    if [[ $ending ]]; then
        # The pod stays, so that the worker can fetch their checkpoints, until it is released or killed.
        ((${#units[@]})) || break
        ((${#running[@]} == 0)) || kill -TERM "${running[@]}" 2>/dev/null
    elif [[ -e needed ]] || ((${#running[@]})); then
        [[ ! -e needed ]] || rm needed
        needed_at=$SECONDS
    elif ((SECONDS - needed_at > (${#units[@]} ? hold_seconds : empty_seconds))); then
        break
    fi
    # In the background, so that a signal is acted on at once.
    sleep 1 &
    wait $!
done
exit 0
