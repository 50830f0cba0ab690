"""Stand-ins for the commands of OpenPBS, Torque and LSF, written from their documented output.

They run jobs at once, as local processes, and refuse arguments that the documentation doesn't give.
Run as `standins.py FLAVOUR STATE COMMAND ARGUMENT...`. Files in STATE change how they behave:

    hold      new jobs stay queued          ends/ID   the job is reported as ended with this status
    forget    finished jobs are unknown     down      the server doesn't answer
"""

import argparse
import json
import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

COMMANDS = {
    "pbs": ("qsub", "qstat", "qdel", "qselect"),
    "torque": ("qsub", "qstat", "qdel", "qselect"),
    "lsf": ("bsub", "bjobs", "bkill"),
}


def install(flavour, folder):
    """Gives the folder to put on the PATH, which is also the state."""
    (folder / "ends").mkdir(parents=True)
    for command in COMMANDS[flavour]:
        start = shlex.join([sys.executable, "-IS", __file__, flavour, str(folder), command])
        (folder / command).write_text(f'#!/bin/sh\necho "{command} $*" >>{folder}/calls\nexec {start} "$@"\n')
        (folder / command).chmod(0o755)
    return folder


def parse(flags, switches=()):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in flags:
        parser.add_argument(flag, action="append", default=[])
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    parser.add_argument("rest", nargs="*")
    return parser.parse_args(sys.argv[4:])


def start(job, name, script, log, variables):
    """In the home folder and with a bare environment, as these schedulers start a job."""
    record = {"id": job, "name": name, "pid": None}
    if not (STATE / "hold").exists():
        report = "yes Resource usage summary | head -n 20" if FLAVOUR == "lsf" else ":"
        wrapper = f'trap : TERM; bash -c "$0"; echo $? >"$1.new"; {report}; mv "$1.new" "$1"'
        with open(log, "ab") as output:
            record["pid"] = subprocess.Popen(
                ["bash", "-c", wrapper, script, STATE / f"{job}.status"],
                env={"PATH": os.defpath, "HOME": str(STATE), **variables},
                cwd=STATE,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ).pid
    (STATE / "draft").write_text(json.dumps(record))
    (STATE / "draft").rename(STATE / f"{job}.job")


def jobs():
    for path in sorted(STATE.glob("*.job")):
        job = json.loads(path.read_text())
        ends, status = STATE / "ends" / job["id"], path.with_suffix(".status")
        over = status.exists() or (ends.exists() and not job["pid"])
        job["status"] = (ends if ends.exists() else status).read_text().strip() if over else None
        if not (over and (STATE / "forget").exists()):
            yield job


def new_number():
    return str(secrets.randbelow(10**8) + 1)


def qsub():
    array_flag, variable = ("-J", "PBS_ARRAY_INDEX") if FLAVOUR == "pbs" else ("-t", "PBS_ARRAYID")
    args = parse(["-S", "-m", "-l", "-r", "-N", "-j", "-o", "-q", array_flag])
    shape = r"select=\d+:ncpus=\d+:mpiprocs=\d+(:mem=\d+mb)?(:ngpus=\d+)?|place=scatter"
    shape = shape if FLAVOUR == "pbs" else r"nodes=\d+:ppn=\d+(:gpus=\d+)?|mem=\d+mb"
    if args.q not in ([], ["workq"]):
        sys.exit("qsub: Unknown queue")
    if not all(re.fullmatch(rf"{shape}|walltime=\d\d+:\d\d:\d\d", resource) for resource in args.l):
        sys.exit("qsub: Unknown resource")
    number, script, name = new_number(), Path(args.rest[0]).read_text(), args.N[-1]
    print("*** Maintenance on 12 March, 8 to 17 ***")
    if array := getattr(args, array_flag[1]):
        first, last = map(int, array[0].split("-"))
        for index in range(first, last + 1):
            job, suffix = f"{number}[{index}].head.example", f"-{index}" * (FLAVOUR == "torque")
            start(job, name + suffix, script, args.o[0], {variable: str(index), "PBS_JOBID": job})
        print(f"{number}[].head.example")
    else:
        start(f"{number}.head.example", name, script, args.o[0], {"PBS_JOBID": f"{number}.head.example"})
        print(f"{number}.head.example")


def qstat():
    args = parse([], ["-t", "-f", *["-x"] * (FLAVOUR == "pbs")])
    assert args.f and args.rest, "this would list everybody's jobs"
    if FLAVOUR == "pbs" and args.x and (STATE / "forget").exists():
        print("qstat: PBS is not configured to maintain job history", file=sys.stderr)
        sys.exit(0)
    known, unknown = list(jobs()), False
    for wanted in args.rest:
        matching = [job for job in known if wanted in (job["id"], re.sub(r"\[\d+\]", "[]", job["id"]))]
        for job in matching:
            describe(job)
        if not matching:
            unknown = True
            print(f"qstat: Unknown Job Id {wanted}", file=sys.stderr)
    sys.exit(153 if unknown else 0)


def describe(job):
    done = "C" if FLAVOUR == "torque" else "X" if "[" in job["id"] else "F"
    state = done if job["status"] else "R" if job["pid"] else "Q"
    print(f"Job Id: {job['id']}\n    Job_Name = {job['name']}\n    job_state = {state}")
    if job["status"]:
        print(f"    {'Exit_status' if FLAVOUR == 'pbs' else 'exit_status'} = {job['status']}")
    elif state == "Q":
        print("    comment = Not Running: Insufficient amount of reso\n\turce: ncpus")
    print()


def qselect():
    assert parse(["-u"]).u
    ids = [job["id"] for job in jobs()]
    print(*{re.sub(r"\[\d+\]", "[]", job) if FLAVOUR == "pbs" else job for job in ids}, sep="\n")


def qdel():
    for job in jobs():
        if job["id"] in sys.argv[4:] and not job["status"]:
            if not (ends := STATE / "ends" / job["id"]).exists():
                ends.write_text("TERM_OWNER: job killed by owner" if FLAVOUR == "lsf" else "271")
            if job["pid"]:
                with suppress(ProcessLookupError):
                    os.killpg(job["pid"], signal.SIGTERM)


def bsub():
    args = parse(["-n", "-R", "-M", "-gpu", "-W", "-J", "-o", "-q"], ["-rn"])
    if args.q not in ([], ["workq"]):
        print(f"{args.q[0]}: No such queue. Job not submitted.", file=sys.stderr)
        sys.exit(255)
    if args.rest or not all(re.fullmatch(r"(\d+:)?\d+", limit) for limit in args.W):
        sys.exit("Bad RUNLIMIT specification. Job not submitted.")
    number, script = new_number(), sys.stdin.read()
    name, _, last = args.J[-1].removesuffix("]").partition("[1-")
    for index in range(1, int(last) + 1) if last else [0]:
        suffix, variables = f"[{index}]" * bool(index), {"LSB_JOBID": number, "LSB_JOBINDEX": str(index)}
        start(number + suffix, name + suffix, script, args.o[0].replace("%I", str(index)), variables)
    print(f"Memory reservation is (MB): 2048\nJob <{number}> is submitted to default queue <normal>.")


def bjobs():
    fields = parse(["-o"], ["-a", "-json"]).o[0].upper().split()
    records = []
    for job in jobs():
        number, _, index = job["id"].removesuffix("]").partition("[")
        status = job["status"]
        state = ("DONE" if status == "0" else "EXIT") if status else "RUN" if job["pid"] else "PEND"
        values = {"JOBID": number, "JOBINDEX": index or "0", "STAT": state, "JOB_NAME": job["name"]}
        values["EXIT_REASON"] = status if status and not status.isdigit() else ""
        values["PEND_REASON"] = "Not enough job slot(s): 4 hosts" * (state == "PEND")
        records.append({field: values[field] for field in fields})
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2))


bkill = qdel

if __name__ == "__main__":
    FLAVOUR, STATE = sys.argv[1], Path(sys.argv[2])
    if (STATE / "down").exists():
        sys.exit("cannot connect to server head.example (errno=111)")
    globals()[sys.argv[3]]()
