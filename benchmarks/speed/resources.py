"""A step of PGD: its share of the best matrix product's rate, and the process's peak memory."""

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
    x, y = (values.clone() for values in bench.data(data, "test", bench.scaled(500)))
    runner(model, x, y, "linf", pgd.BUDGETS[name][0], 2, seed=0)
    if x.is_cuda:
        return torch.cuda.max_memory_allocated() // 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10


def step_seconds(bench, run, model, x, y, eps, steps):
    """The difference of two runs leaves out what each spends before its first step."""
    counts = 1, 4, 4 + steps  # The first pays for imports
    _, few, more = (bench.timed(partial(run, model, x, y, "linf", eps, n))[0] for n in counts)
    return (more - few) / steps


def measure(bench):
    kinds = [torch.bfloat16 if bf16 else torch.float32 for bf16 in bench.precisions]
    peaks = [peak_rate(bench, kind) for kind in kinds]
    print("Peak GFLOP/s:", ", ".join(f"{peak / 1e9:,.0f}" for peak in peaks), end="\n\n")
    header("Model", "Peer, share", *bench.by_precision("share"), "Peer, MB", "Ours, MB")
    for name in filter(bench.wants, pgd.BUDGETS):
        (model, data), eps = bench.model(name), pgd.BUDGETS[name][0]
        x, y = bench.data(data, "test", bench.scaled(500))
        runners = [partial(pgd.theirs, *pgd.best_peer(bench, model, x, y, "linf", eps))]
        runners += [partial(pgd.ours, bench, bf16) for bf16 in bench.precisions]
        steps, work = 100 if x.is_cuda else pgd.STEPS[name] // 2, operations(model, x) * len(x)
        shares = [
            f"{work / step_seconds(bench, run, model, x, y, eps, steps) / peak:.0%}"
            for run, peak in zip(runners, [peaks[0], *peaks], strict=True)
        ]
        with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
            memory = pool.map(partial(peak_memory, bench, name), [runners[0], runners[-1]])
            row(f"{name}, {len(x)}", *shares, *memory)
