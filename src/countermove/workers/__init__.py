"""Pieces of work that each fill a folder, run in this process, in local workers or on Ray."""

from countermove.workers.task import Task

__all__ = ["Task"]
