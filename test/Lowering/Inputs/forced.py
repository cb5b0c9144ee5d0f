"""Runs programs under forced schedules on the device in argv[1], against the f64 interpreter."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def each(programs, sizes, types, *settings):
    return itertools.product(programs, sizes, types.split(), settings)


def check(case):
    program, sizes, dtype, settings = case
    command = ["tcc", "-", "--check", "--device", sys.argv[1]]
    for word in [*sizes.split(), f"T={dtype}"]:
        command += ["-D", word]
    for word in settings.split():
        command += [word] if word.startswith("--") else ["--schedule", word]
    done = subprocess.run(command, input=program, text=True, capture_output=True, check=False)
    passed = done.returncode == 0 and "check 0: ok" in done.stdout + done.stderr
    return None if passed else f"{program}\n{' '.join(command)}\n{done.stdout}{done.stderr}"


def check_all(cases):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(check, cases))
    failures = [outcome for outcome in outcomes if outcome]
    print(*failures, f"{len(outcomes) - len(failures)} of {len(outcomes)} cases pass", sep="\n")
    sys.exit(bool(failures))
