"""The default attack's ways to a better batch. Each says why it is worth a try, if it is."""

from countermove.attacks.campaign import Campaign
from countermove.attacks.static import Effort
from countermove.attacks.tactics.adaptation import Drift, Readapt, Restart, Spill, Updates
from countermove.attacks.tactics.answers import (
    Majority,
    Pool,
    Search,
    Source,
    Splice,
    Static,
    Targeted,
    Untouched,
)
from countermove.attacks.tactics.base import Tactic
from countermove.attacks.tactics.confidence import Confident


def tactics_for(campaign: Campaign, effort: Effort) -> list[Tactic]:
    """In order of promise for their cost. A tactic that is listed twice gets two chances a lap."""
    order = [Untouched, Pool, Untouched, Splice, Source, Static, Targeted, Majority, Splice]
    order += [Restart, Spill, Drift, Readapt, Updates, Search, Splice, Confident]
    made = {kind: kind(campaign, effort) for kind in order}  # type: ignore[abstract]
    return [made[kind] for kind in order]
