"""CUDA graphs change no result. Without a GPU nothing is recorded, and these are skipped."""

import copy
import random

import numpy as np
import pytest
import torch
from conftest import accuracy

import countermove as cm
from countermove.runtime import replay
from countermove.runtime.replay import Replayed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    monkeypatch.setenv("COUNTERMOVE_CUDA_GRAPHS", "1")


def test_a_replay_reads_its_new_inputs_and_draws_new_numbers():
    work = Replayed(lambda x: (2 * x, torch.rand_like(x)))
    outputs = [work(torch.full((3,), float(step), device="cuda")) for step in range(8)]
    assert work.graphs
    assert [float(doubled[0]) for doubled, _ in outputs] == list(range(0, 16, 2))
    assert len({float(noise[0]) for _, noise in outputs}) == 8


@pytest.mark.parametrize(
    "factor", [lambda x: float(x[0]), lambda x: random.random(), lambda x: float(torch.rand(()))]
)
def test_work_that_needs_python_is_never_recorded(factor):
    work = Replayed(lambda x: (x * factor(x),))
    values = {
        float(work(torch.full((3,), 1.0 + i, device="cuda"))[0][0]) / (1 + i) for i in range(8)
    }
    assert (len(values), work.graphs) == (8, {})


def test_a_failed_recording_leaves_the_gpu_usable():
    def uncapturable(x):
        torch.cuda.synchronize()
        return (x + torch.rand_like(x),)

    ones = torch.ones(3, device="cuda")
    for work in Replayed(uncapturable), Replayed(lambda x: (x + torch.rand_like(x),)):
        assert len({float(work(ones)[0][0]) for _ in range(8)}) == 8
    assert work.graphs


def test_training_and_attacks_give_what_they_give_without_graphs(net, source, test, monkeypatch):
    def run():
        model = cm.train(copy.deepcopy(net), source, "pgd", eps=0.1, epochs=1, bf16=False).model
        found = cm.attack(model, test=test, eps=0.15, method="apgd", steps=30, bf16=False)
        return accuracy(model.cpu(), *test), accuracy(model, found, test[1])

    recorded, record = [], replay._record
    monkeypatch.setattr(replay, "_record", lambda *a: recorded.append(record(*a)) or recorded[-1])
    replayed = run()
    assert len(recorded) > 2
    assert all(recorded)
    monkeypatch.setattr(replay, "_PLAIN_CALLS", np.inf)
    assert replayed == pytest.approx(run(), abs=0.035)
