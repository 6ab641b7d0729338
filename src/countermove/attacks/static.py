"""The default attack on one model that gives each input one answer."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from countermove.ascent import MomentumStep
from countermove.attacks.apgd import APGD, auto_step
from countermove.attacks.siege import Siege
from countermove.attacks.square import Square
from countermove.settings import Settings

FEWEST_QUERIES = 1000  # Where gradients are masked, whatever the effort asked for
GENTLE = MomentumStep(first=1 / 10)
_BOLD = MomentumStep(first=1, last=1 / 20)
_LEAST_TRANCHE = 64, 1024  # On a CPU, and on a GPU, where fewer inputs take just as long


class Effort(Settings):
    steps: PositiveInt = 100
    rounds: PositiveInt = 20  # At most
    patience: PositiveInt = 3  # Stop after this many rounds without a gain
    targets: PositiveInt = 9  # Wrong classes to try for each input
    queries: NonNegativeInt = 1000  # Of Square; five times as many if gradients are masked
    # The share of the inputs that get APGD's full runs at a time, nearest to falling first
    tranche: Annotated[float, Field(gt=0, le=1)] = 1 / 16


def _nearest_first(siege: Siege, effort: Effort) -> None:
    """Short runs at every class rank the inputs. Full runs follow until a tranche loses none."""
    view, model, count = siege.view, siege.model, len(siege.standing())
    apgd = APGD(steps=effort.steps, targets=effort.targets)
    size = max(int(effort.tranche * count), _LEAST_TRANCHE[view.x.is_cuda])
    if count <= 2 * size or model.masked or not model.traits.static or model.traits.abstains:
        apgd.press(siege)  # Ranking would save nothing, or can't be trusted
        return
    steps = max(effort.steps // 10, 10)
    siege.run(view.goal.log_odds, _BOLD, steps)
    siege.run_at_rivals(view.goal.towards, effort.targets, _BOLD, steps, None)
    for tranche in view.in_time(siege.standing(count).split(size), "tranches"):
        if not apgd.press(siege, tranche):
            break


def against_model(siege: Siege, effort: Effort) -> Tensor:
    """APGD, more runs on the inputs nearest to falling, then Square."""
    view, steps = siege.view, effort.steps
    with siege.stage("apgd", "the model is static"):
        _nearest_first(siege, effort)
    if siege.model.traits.abstains:
        with siege.stage("retreat", "a smaller change may pass the rejection rule"):
            far, rows = siege.best.clone(), siege.standing()
            for share in range(9, 0, -1) if len(rows) else ():
                siege.offer(rows, view.x[rows].lerp(far[rows], share / 10))

    few = max(len(siege.standing()) // 16, 16)
    with siege.stage("restarts", "some inputs are near to falling"):
        # In the model's own precision, so that the fast path can't cost a narrow win.
        siege.run(view.goal.margin, GENTLE, steps, siege.standing(few), resume=True, exact=True)
        restarts = view.in_time(range(effort.rounds), "restarts")
        if all(
            siege.run(view.goal.margin, auto_step, steps, siege.standing(few)) for _ in restarts
        ):
            view.log.flags |= set() if siege.bar else {"still-gaining"}

    masked = siege.model.masked
    queries = max(5 * effort.queries, FEWEST_QUERIES) if masked else effort.queries
    if queries and len(rows := siege.standing(len(siege.best))):
        why = "gradients are masked" if masked else "gradients can mislead without vanishing"
        with siege.stage("square", why):
            size = len(rows) if masked or siege.model.traits.coupled else few
            fell = Square(steps=queries).press(siege, rows[:size])
            # A win shows that gradients did mislead, which is worth the published length.
            rows = siege.standing(len(rows)) if queries < Square().steps else rows[size:]
            longer = Square(steps=max(queries, Square().steps))
            for tranche in rows.split(size) if fell and len(rows) else ():
                if view.out_of_time() or not longer.press(siege, tranche):
                    break
    return siege.best
