"""Pieces of work that each fill a folder, run in this process, in local workers or on Ray."""

from countermove.workers.run import Place, run_tasks
from countermove.workers.task import Failure, Task, carried

__all__ = ["Failure", "Place", "Task", "carried", "run_tasks"]
