"""How much `--balance` evens out the ranks, and how well its model of cost fits timed attention."""

import tempfile
import time
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from measure import best_seconds, header, row
from torch.nn.functional import scaled_dot_product_attention, silu

import mlpack
from mlpack.order import balance

SEQUENCES = 500_000
SIGMA = 1.3
CASES = [  # row, median length, ranks, packs per rank
    (32_768, 3_000, 8, 4),
    (32_768, 3_000, 64, 4),
    (131_072, 12_000, 8, 4),
    (131_072, 3_000, 8, 4),
    (32_768, 3_000, 8, 2),
    (512, 50, 8, 4),
]

# A layer and its rows, both 1/32 of the size that the model of cost assumes.
SCALE = 32
WIDTH = 4096 // SCALE
HEAD_WIDTH = 64
TIMED_ROW = 131_072 // SCALE
TIMED_RANKS, TIMED_PACKS_PER_STEP, TIMED_STEPS = 8, 32, 4
TIMED_ROUNDS = 4


def packed_lengths(folder, max_length, median):
    """Generated log-normal lengths, cut to the row."""
    output = folder / f"packed_{max_length}_{median}"
    if not output.exists():
        lengths = np.random.default_rng(0).lognormal(np.log(median), SIGMA, SEQUENCES)
        histogram = np.unique(lengths.clip(1, max_length).astype(int), return_counts=True)
        source = folder / f"{max_length}.csv"
        np.savetxt(source, np.column_stack(histogram), "%d,%d", header="length,count", comments="")
        mlpack.pack(source, output, max_length=max_length, seed=0)
    return output


def greedy_alone(costs, ranks, packs_per_rank):
    """The peer: the costliest pack first, to the lightest rank with room."""
    hands = [[] for _ in range(ranks)]
    for cost in sorted(costs, reverse=True):
        min((hand for hand in hands if len(hand) < packs_per_rank), key=sum).append(cost)
    return max(map(sum, hands))


def lower_bound(costs, ranks, packs_per_rank):
    """Some rank has the costliest pack, and at least the cheapest ones beside it."""
    costs = sorted(costs)
    beside = max(len(costs) // ranks - 1, 0)
    return max(sum(costs) / ranks, costs[-1] + sum(costs[:beside]))


def figure_of(slowest_in_step, plan, ranks, packs_per_rank):
    steps = plan.groupby(["step", "pack"])["cost"].sum().groupby("step")
    slowest = sum(slowest_in_step(costs, ranks, packs_per_rank) for _, costs in steps)
    return slowest / (plan["cost"].sum() / ranks)


def read_plan(path):
    plan = pq.read_table(path).to_pandas()
    return plan.assign(cost=plan["length"] * (1 + plan["length"] / balance.BREAK_EVEN_LENGTH))


def compare_deals(folder):
    header(
        "Row",
        "Median",
        "Ranks x packs",
        "In turn",
        "Greedy alone",
        "Balanced",
        "Bound",
        "Time of `order`",
    )
    plan = folder / "plan.parquet"
    for max_length, median, ranks, packs_per_rank in CASES:
        packed = packed_lengths(folder, max_length, median)
        step = {"ranks": ranks, "packs_per_rank": packs_per_rank}
        order = partial(mlpack.write_order, packed, plan, seed=0, **step)
        summary = order(balance=True)
        slowdown = best_seconds(partial(order, balance=True)) / best_seconds(order)
        greedy = figure_of(greedy_alone, read_plan(plan), **step)
        bound = figure_of(lower_bound, read_plan(plan), **step)
        figures = (summary.imbalance_before, greedy, summary.imbalance_after, bound)
        shape = f"{ranks} x {packs_per_rank}"
        row(max_length, median, shape, *(f"{figure:.3f}" for figure in figures), f"{slowdown:.2f}x")


class Layer(torch.nn.Module):
    """A causal transformer layer, whose attention runs on each sequence alone."""

    def __init__(self):
        super().__init__()
        self.to_heads = torch.nn.Linear(WIDTH, 3 * WIDTH)
        self.from_heads = torch.nn.Linear(WIDTH, WIDTH)
        self.up = torch.nn.Linear(WIDTH, 4 * WIDTH)
        self.down = torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, states, lengths):
        heads = self.to_heads(states).view(len(states), 3, -1, HEAD_WIDTH)
        heads = heads.permute(1, 2, 0, 3)[:, None]  # (query key value, 1, head, token, width)
        attended = [
            scaled_dot_product_attention(*own, is_causal=True) for own in heads.split(lengths, 3)
        ]
        states = states + self.from_heads(torch.cat(attended, 2)[0].transpose(0, 1).flatten(1))
        return states + self.down(silu(self.up(states)))


def time_attention(folder):
    """Time each pack of a few steps, forward and back, and add up each rank's under both deals."""
    plans = []
    for is_balanced in (False, True):
        mlpack.write_order(
            packed_lengths(folder, TIMED_ROW * SCALE, median=12_000),
            folder / "plan.parquet",
            ranks=TIMED_RANKS,
            packs_per_rank=TIMED_PACKS_PER_STEP // TIMED_RANKS,
            steps=TIMED_STEPS,
            seed=0,
            balance=is_balanced,
        )
        plans.append(read_plan(folder / "plan.parquet"))
    packs = plans[0].groupby("pack")
    costs = packs["cost"].sum()
    layer = Layer()

    def seconds_for(lengths):
        lengths = np.maximum(lengths // SCALE, 1).tolist()
        states = torch.randn(sum(lengths), WIDTH, requires_grad=True)
        started = time.process_time()
        layer(states, lengths).sum().backward()
        return time.process_time() - started

    # Whole rounds, so that a busy moment cannot spoil all the timings of one pack.
    rounds = [packs["length"].apply(seconds_for) for _ in range(TIMED_ROUNDS)]
    seconds = reduce(np.minimum, rounds)
    header("Slowest rank over the mean", "In turn", "Balanced")
    for name, by_pack in (("By the model", costs), ("By the clock", seconds)):
        row(name, *(f"{slowest_over_mean(plan, by_pack):.3f}" for plan in plans))
    print(f"\nCost and time of {len(costs)} packs correlate by {costs.corr(seconds):.3f}.")


def slowest_over_mean(plan, by_pack):
    packs = plan.drop_duplicates("pack")
    loads = packs["pack"].map(by_pack).groupby([packs["step"], packs["rank"]]).sum()
    return loads.groupby("step").max().sum() / (loads.sum() / TIMED_RANKS)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        compare_deals(Path(temporary))
        time_attention(Path(temporary))
