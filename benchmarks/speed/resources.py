"""PGD on 500 inputs: its share of the best matrix product's rate, and the process's peak memory."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from torch.utils.flop_counter import FlopCounterMode

from speed import pgd
from speed.bench import header, row


def peak_rate(bench, dtype):
    """In operations a second. A wide convolution is the fastest product that torch has."""
    count = 32 if bench.device.type == "cpu" else 4096
    x, weight = (
        torch.randn(shape).to(bench.device, dtype, memory_format=torch.channels_last)
        for shape in [(count, 256, 18, 18), (256, 256, 3, 3)]
    )
    seconds = min(bench.timed(lambda _: torch.conv2d(x, weight))[0] for _ in range(10))
    return 2 * weight.numel() * count * 16 * 16 / seconds


def operations(model, x):
    """Of one gradient step for one input, done directly."""
    x = x[:1].clone().requires_grad_()
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return counter.get_total_flops()


def peak_memory(bench, name, runner):
    """In MB, of a process that does nothing else."""
    model, data = bench.model(name)
    x, y = (values.clone() for values in bench.data(data, "test", 500))
    runner(model, x, y, "linf", pgd.BUDGETS[name][0], 2, seed=0)
    if x.is_cuda:
        return torch.cuda.max_memory_allocated() // 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10


def measure(bench):
    peaks = [peak_rate(bench, dtype) for dtype in (torch.float32, torch.bfloat16)]
    print(f"Peak: {peaks[0] / 1e9:,.0f} GFLOP/s in float32, {peaks[1] / 1e9:,.0f} in bf16.\n")
    header("Model", "Peer's share", "Ours, float32", "Ours, bf16", "Peer, MB", "Ours, MB")
    for name in filter(bench.wants, pgd.BUDGETS):
        (model, data), eps = bench.model(name), pgd.BUDGETS[name][0]
        x, y = bench.data(data, "test", 500)
        theirs = partial(pgd.theirs, *pgd.best_peer(bench, model, x, y, "linf", eps))
        runners = [theirs, *(partial(pgd.ours, bench, bf16=bf16) for bf16 in (False, True))]
        steps, shares = pgd.STEPS[name] // 2 if not x.is_cuda else 100, []
        for run, peak in zip(runners, [peaks[0], *peaks], strict=True):
            # The difference of two runs leaves out what each spends before its first step.
            few, more = (
                bench.timed(lambda seed, n=n, run=run: run(model, x, y, "linf", eps, n, seed=seed))  # noqa: B023
                for n in (steps // 5, steps // 5 + steps)
            )
            shares.append(
                f"{operations(model, x) * len(x) * steps / (more[0] - few[0]) / peak:.0%}"
            )
        with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
            row(name, *shares, *pool.map(partial(peak_memory, bench, name), runners[::2]))
