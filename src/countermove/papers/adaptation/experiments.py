"""Each table, figure and finding of the paper, as the lines that it is made of."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from countermove.attacks import PGD, Transfer
from countermove.papers.adaptation import figures, published
from countermove.papers.adaptation.lines import NOT_RUN, Line, rows_of, table_of
from countermove.papers.adaptation.pieces import Clean, Match, Minimax, Model, Play, Rematch
from countermove.papers.adaptation.scales import SCALES
from countermove.papers.adaptation.setups import Pair, Setup
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, Scale
from countermove.workers import Task

Lines = Iterator[Line]


def _attacked(setup: Setup, play: Play, figure: float | None, **keys: str | int) -> Line:
    return Line(dict(keys), figure, play, [setup.evaluation(play.match)])


def _unattacked(match: Match, figure: float | None, **keys: str | int) -> Line:
    return Line(dict(keys), figure, Clean(match=match))


def _transfer_table(setup: Setup, pairs: list[Pair], figures: published.ByTarget) -> Lines:
    for pair in pairs:
        dann, adv_s = figures[pair.target.name]
        yield _attacked(setup, pair.transfer(), dann, data=pair.title, defender="DANN")
        yield _attacked(setup, pair.pgd(pair.adv_s), adv_s, data=pair.title, defender="AdvS")


def table_1(setup: Setup) -> Lines:
    return _transfer_table(setup, list(setup.pairs), published.TABLE_1)


def _rounds(setup: Setup, rounds: range) -> Lines:
    for pair in setup.pairs:
        play, figures = pair.fpam(setup.fpam_rounds), published.TABLE_2[pair.target.name]
        for k in rounds:
            strongest = [setup.evaluation(play.match)] if k == rounds[-1] else []
            figure = dict(enumerate(figures, 1)).get(k)
            yield Line({"data": pair.title, "k": k}, figure, play, strongest, round=k)


def table_2(setup: Setup) -> Lines:
    return _rounds(setup, range(1, min(setup.fpam_rounds, 8) + 1))


def table_3(setup: Setup) -> Lines:
    for target, (figure,) in published.TABLE_3.items():
        pair = setup.pair(target)
        for name, k, play, shown in [
            ("FPAM", setup.fpam_rounds, pair.fpam, None),  # The caption names it, with no figure
            ("J-FPAM", setup.jfpam_rounds, pair.jfpam, figure),
        ]:
            yield _attacked(setup, play(k), shown, data=pair.title, attack=name, k=k)


def table_4(setup: Setup) -> Lines:
    for pair in setup.pairs:
        play, (natural, robust) = pair.pgd(pair.adv_t), published.TABLE_4[pair.target.name]
        yield _unattacked(play.match, natural, data=pair.target.title, attack="none")
        yield _attacked(setup, play, robust, data=pair.target.title, attack="PGD")


def table_5(setup: Setup) -> Lines:
    fog = setup.pair("fog")
    for severity in setup.severities:
        target = fog.target.model_copy(update={"severity": severity})
        pair = fog.but(target=target, inputs=setup.appendix_inputs)
        *robust, clean = published.TABLE_5[severity]
        plays = {"AdvS": pair.pgd(pair.adv_s), "AdvT": pair.pgd(pair.adv_t)}
        plays["DANN"], data = pair.transfer(), target.title
        for (name, play), figure in zip(plays.items(), robust, strict=True):
            yield _attacked(setup, play, figure, data=data, severity=severity, defender=name)
        name = "DANN, no attack"
        yield _unattacked(pair.adapted, clean, data=data, severity=severity, defender=name)


def table_6(setup: Setup) -> Lines:
    pairs = [p.but(eps=80 / 255, norm="l2", inputs=setup.appendix_inputs) for p in setup.pairs]
    return _transfer_table(setup, pairs, published.TABLE_6)


def figure_1(setup: Setup) -> Lines:
    """Each length is a run of its own, so that a schedule is never cut short."""
    for size in setup.sizes:
        pair = setup.pair("CIFAR-10").but(inputs=size)
        play, whole = pair.transfer(), pair.dann.steps
        for steps in (round(share * whole) for share in setup.lengths):
            shorter = pair.but(dann=pair.dann.model_copy(update={"steps": steps}))
            keys: Row = {"data": pair.title, "size": size, "steps": steps}
            yield Line(keys, None, Rematch(match=shorter.adapted, first=play))
        yield _attacked(setup, play, None, data=pair.title, size=size, steps=whole)


def figure_2(setup: Setup) -> Lines:
    return _rounds(setup, range(setup.fpam_rounds + 1))


def minimax(setup: Setup) -> Lines:
    """The paper's attackers are FPAM, then PGD. Ours are those of `evaluate(game="minimax")`."""
    for pair in (each.but(inputs=setup.minimax_inputs) for each in setup.pairs):
        match, fpam = pair.adapted, pair.fpam(setup.fpam_rounds)
        played = Minimax(match=match, first=fpam, second=PGD(steps=pair.transfer_steps))
        strongest = [
            Minimax(match=match, first=first, second=setup.default_attack)
            for first in (None, setup.evaluation(match))
        ]
        yield _attacked(setup, fpam, None, data=pair.title, game="maximin")
        yield Line({"data": pair.title, "game": "minimax"}, None, played, strongest)


def ttt(setup: Setup) -> Lines:
    """No source data is given: this is the data-oblivious game."""
    own = setup.oblivious
    pair = setup.pair("fog").but(inputs=own.inputs)
    trainings = {"standard": own.standard, "adversarial": own.adversarial | {"eps": pair.eps}}
    for base, training in trainings.items():
        static = pair.pgd(Model(network=own.network, domain=pair.source, training=training))
        yield (alone := _attacked(setup, static, None, data=pair.title, base=base, defender="none"))
        for defense in own.defenses:
            match = static.match.model_copy(update={"defense": defense, "trials": pair.trials})
            play = Play(match=match, attack=Transfer(steps=pair.transfer_steps))
            name = type(defense).__name__
            line = _attacked(setup, play, None, data=pair.title, base=base, defender=name)
            yield replace(line, baseline=alone)


def conjecture_1(setup: Setup) -> Lines:
    pair = setup.pair("MNIST-M")
    yield _unattacked(pair.static(pair.s), None, data=pair.title, defender="S", budget="none")
    yield _unattacked(pair.adapted, None, data=pair.title, defender="DANN", budget="none")
    for level in setup.levels:
        play = pair.but(eps=level / 255).transfer()
        figure = published.TABLE_1["MNIST-M"][0] if level == 8 else None
        yield _attacked(
            setup, play, figure, data=pair.title, defender="DANN", budget=f"{level}/255"
        )


def _tasks(lines: Callable[[Setup], Lines], setup: Setup, job: Job) -> list[Task]:
    pieces = [piece for line in lines(setup) for piece in (*line.strongest, line.played)]
    for piece in pieces:
        piece.match.model.domain.require()
        piece.match.target.require()
    return [piece.task(job) for piece in pieces]


Plot = Callable[[list[Row]], Figure]


def _findings(
    lines: Callable[[Setup], Lines], plot: Plot | None, setup: Setup, job: Job
) -> Findings:
    rows = rows_of(list(lines(setup)), job)
    whole = not any(NOT_RUN in row.values() for row in rows)
    return Findings(rows, plot(rows)) if plot and whole else Findings(rows, table=table_of(rows))


def _experiment(
    lines: Callable[[Setup], Lines], about: str, minutes: int, hours: int, plot: Plot | None = None
) -> Reproduction[Setup]:
    """`minutes` are a plain CPU core's at laptop scale, and `hours` a GPU's at the paper's."""
    shared = "if run alone, and less after others that share its work."
    costs: dict[Scale, str] = {
        "laptop": f"an estimated {minutes} minutes on one core {shared}",
        "paper": f"an estimated {hours} hours on an H100 {shared} It is beyond a CPU.",
    }
    name, run = lines.__name__.replace("_", "-"), partial(_findings, lines, plot)
    return Reproduction(name, about, run, SCALES, costs, partial(_tasks, lines))


EXPERIMENTS = [
    _experiment(table_1, "DANN and adversarial training under L∞ transfer attacks", 110, 6),
    _experiment(table_2, "DANN under FPAM, round by round", 115, 7),
    _experiment(table_3, "DANN under J-FPAM", 65, 6),
    _experiment(table_4, "Adversarial training on each domain's own labels", 50, 3),
    _experiment(table_5, "DANN and adversarial training at each severity of fog", 70, 7),
    _experiment(table_6, "Table 1 in L2", 80, 6),
    _experiment(figure_1, "DANN on smaller test sets", 40, 6, figures.by_size),
    _experiment(figure_2, "FPAM's rounds, plotted", 115, 7, figures.by_round),
    _experiment(minimax, "The model that DANN returns, attacked on fresh inputs", 135, 7),
    _experiment(ttt, "TTT on a standard and an adversarially trained base", 25, 300),
    _experiment(conjecture_1, "Whether DANN is robust where it adapts: MNIST-M", 25, 3),
]
