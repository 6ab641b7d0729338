"""Training to a set accuracy. Both sides get one recipe, and the shortest run that suffices."""

from functools import partial

import torch
from subjects import plain_dann

import countermove as cm
from speed import peers
from speed.bench import header, percents, row

EPS, ATTACK_STEPS, LR = 0.3, 7, 3e-3


def by_art(source, epochs, seed):
    from art.defences.trainer import AdversarialTrainerMadryPGD  # After `peers` has prepared

    model, count = cm.models.digit_net(), int(epochs * len(source[0])) // 128 * 128
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LR, total_steps=count // 128 + 1)
    optimizer.register_step_post_hook(lambda *_: schedule.step())
    size = peers.step_size(EPS, ATTACK_STEPS)
    trainer = AdversarialTrainerMadryPGD(
        peers.for_art(model, source[0], optimizer), 1, 128, EPS, size, ATTACK_STEPS
    )
    trainer.attack.set_params(batch_size=128)
    rows = torch.randperm(len(source[0])).repeat(int(epochs) + 1)[:count]
    trainer.fit(*(values[rows].cpu().numpy() for values in source))
    return model.eval()


def by_ours(bench, source, epochs, seed):
    return cm.train(
        cm.models.digit_net(), source, "pgd", eps=EPS, attack_steps=ATTACK_STEPS, epochs=epochs,
        lr=LR, seed=seed, **bench.quietly,
    ).model  # fmt: skip


def shortest(bench, train, lengths, score, wanted):
    for length in lengths:
        (timing,) = bench.race([partial(train, length)], score)
        if timing.score >= wanted:
            break
    return length, timing


def report(bench, case, trainers, lengths, score, wanted):
    runs = [shortest(bench, train, lengths, score, wanted) for train in trainers.values()]
    length, ours = runs.pop()
    for name, (theirs_length, theirs) in zip(trainers, runs, strict=False):
        both = f"{theirs_length}, {length}"
        row(case, name, both, theirs, ours, ours.against(theirs), percents(theirs, ours))


def adversarial(bench):
    source, test = bench.data("mnist", "train"), bench.data("mnist", "test", 1000)

    def robust(model):
        found = cm.attack(model, test=test, eps=EPS, method="pgd", **bench.quietly)
        return bench.accuracy(model, found, test[1])

    trainers = {"ART": partial(by_art, source), "ours": partial(by_ours, bench, source)}
    report(bench, "MNIST at 0.3, to 80% under PGD", trainers, (1, 2, 3, 4), robust, 0.8)


def dann(bench):
    (xs, ys), (x, y) = bench.data("mnist", "train"), bench.data("mnist_m", "test", 2000)
    source = xs.repeat(1, 3, 1, 1), ys

    def plain(layout, steps, seed):
        return plain_dann(None, x, source, steps, lr=6e-3, reversal=1.0, layout=layout)

    def ours(steps, seed):
        return cm.defenses.DANN(steps=steps)(cm.models.digit_net(3).to(x.device), x, source)

    trainers = {
        "a plain loop": partial(plain, torch.contiguous_format),
        "in channels-last": partial(plain, torch.channels_last),
        "ours": ours,
    }
    score = partial(bench.accuracy, x=x, y=y)
    report(bench, "DANN, to 70% on MNIST-M", trainers, (1500, 3000, 6000), score, 0.7)


def measure(bench):
    header("Work", "Peer", "Epochs or steps", "Peer, s", "Ours, s", "Ratio", "Accuracy, %")
    for work in adversarial, dann:
        if bench.wants(work.__name__):
            work(bench)
