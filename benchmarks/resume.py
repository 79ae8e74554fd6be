"""Kill runs of a simulated study at random moments, resume them, and compare with a run left in peace.

Each chain starts with no cache, and each of its runs takes up what the last kill left. Some kills are aimed
at the writing of results, which is otherwise too short to hit. It needs a POSIX system.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from qpbridge.demo.study import simulate_study

KILLS = {
    "SIGKILL to all": lambda pid: os.killpg(pid, signal.SIGKILL),
    "SIGKILL to the parent": lambda pid: os.kill(pid, signal.SIGKILL),
    "SIGTERM to all": lambda pid: os.killpg(pid, signal.SIGTERM),
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
}


def start(study):
    command = [sys.executable, "-m", "qpbridge", "run", study, "--workers", "2", "--no-write-back"]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


def results(study):
    folder = study.parent / "results"
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def tasks_done(study):
    return len([*study.parent.glob(".qpbridge/*.task")])


def kill(study, target, generator):
    """Soon after `target` tasks are done or, with None, after the results are begun. Says how, and when."""
    drafts, run = {*study.parent.glob("results/.unfinished-*")}, start(study)
    while run.poll() is None and not (
        {*study.parent.glob("results/.unfinished-*")} - drafts
        if target is None
        else tasks_done(study) >= target
    ):
        time.sleep(0.01)
    time.sleep(generator.uniform(0, 0.3))
    if run.poll() is not None:
        return None
    KILLS[how := generator.choice([*KILLS])](run.pid)
    return how if run.wait(30) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator, landed = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        study = simulate_study(Path(scratch), shape=(3, 3), effect=3)
        study.write_text(study.read_text("utf-8") + "permutations = 9\nrepeats = 2\n", "utf-8")
        assert start(study).wait() == 0
        expected, total, each = results(study), tasks_done(study), options.kills // options.chains
        for chain in range(options.chains):
            shutil.rmtree(study.parent / ".qpbridge")
            targets = [*sorted(generator.sample(range(1, total), each - 2)), None, None]
            for target in targets:
                while not (how := kill(study, target, generator)):
                    target = None  # the run ended first
                landed[how] += 1
                finished = not json.loads((study.parent / "results/run.json").read_bytes()).get("unfinished")
                assert not finished or expected.items() <= results(study).items()
                print(f"Chain {chain + 1}: {how} at {tasks_done(study)} of {total} tasks", flush=True)
            assert start(study).wait() == 0
            assert results(study) == expected, "the resumed run differs"
            assert not [*study.parent.glob(".qpbridge/*.part")]
    print(
        f"After {landed.total()} kills ({dict(landed)}), all {len(expected)} files of results were the same."
    )


if __name__ == "__main__":
    main()
