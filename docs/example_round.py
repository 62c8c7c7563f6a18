"""Write the generated round that `submissions.png` shows: `python docs/example_round.py DIR`."""

import json
import math
import random
import shutil
import sys
from pathlib import Path

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures/passing/v5.0/example"
TOKEN = ":::MLLOG "
INTERVAL = 150_000
BATCH_SIZE = 32
# Each system's typical number of evaluations, and the run that is cut short.
SYSTEMS = {"too_fast": (14, None), "one_run_lost": (18, 4), "sound": (19, None)}


def accuracy(share_of_run):
    """It reaches 0.7201 at the end."""
    return 0.7201 - 0.35 * math.exp(-12 * share_of_run) + 0.02 * (share_of_run - 1) + 2e-6


def run_events(template, evaluations, rng):
    by_key = {event["key"]: event for event in template}
    first = next(index for index, event in enumerate(template) if event["key"] == "eval_accuracy")
    events = template[:first]
    for number in range(1, evaluations + 1):
        noise = 0 if number == evaluations else -0.002 * rng.random()
        value = accuracy(number / evaluations) + noise
        metadata = {"epoch_num": number * INTERVAL}
        events.append(by_key["eval_accuracy"] | {"value": value, "metadata": metadata})
    samples = evaluations * INTERVAL
    statistics = {"value": {"epoch_num": samples}, "metadata": {"step": samples // BATCH_SIZE}}
    events += [by_key["block_stop"], by_key["train_samples"] | {"value": samples}]
    return [*events, by_key["run_stop"], by_key["tracked_stats"] | statistics]


def main(output):
    rng = random.Random(0)
    (output / "systems").mkdir(parents=True)
    for system, (typical, lost_run) in SYSTEMS.items():
        shutil.copy(FIXTURE / "systems/generated.json", output / f"systems/{system}.json")
        folder = output / "results" / system / "bert"
        folder.mkdir(parents=True)
        for run in range(10):
            name = f"result_{run}.txt"
            note, *lines = (FIXTURE / "results/generated/bert" / name).read_text().splitlines()
            template = [json.loads(line.removeprefix(TOKEN)) for line in lines]
            events = run_events(template, typical + rng.choice([-1, 0, 0, 1, 2]), rng)
            if run == lost_run:
                events = events[:-12]
            start = rng.randrange(10**9)
            timed = [each | {"time_ms": start + 9000 * at} for at, each in enumerate(events)]
            lines = [note, *(TOKEN + json.dumps(each) for each in timed)]
            (folder / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1], "v5.0/example"))
