"""`cm.Stream`: state that lasts from call to call, and from process to process."""

import collections
import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import countermove as cm
from countermove.defenses import EATA, SAR, CoTTA, SelfAdapting, Tent


def student(model, x, source, state=None):
    """A module, its optimiser, and odds and ends."""
    if state is None:
        optimizer = torch.optim.Adam(model.requires_grad_().parameters(), 0.03)
        state = {"model": model, "optimizer": optimizer, "seen": collections.deque(maxlen=2)}
        state |= {"sum": np.zeros(2), "noise": torch.Generator().manual_seed(0)}
    state["seen"].append(x)
    state["sum"] += np.float32(1)
    noise = torch.rand((), generator=state["noise"]) * state["sum"][0]
    state["optimizer"].zero_grad()
    state["model"](torch.cat(list(state["seen"])) + noise / 9).logsumexp(1).mean().backward()
    state["optimizer"].step()
    return state["model"], state


def closure(model):
    optimizer = torch.optim.SGD(model.requires_grad_().parameters(), 0.03, 0.9)

    def forward(x):
        optimizer.zero_grad()
        (logits := model(x)).logsumexp(1).mean().backward()
        optimizer.step()
        return logits

    return forward


DEFENSES = {
    "tent": Tent(lr=0.3),
    "eata": EATA(lr=30),
    "sar": SAR(lr=30, reset_below=0),
    "cotta": CoTTA(lr=0.1, decay=0.2, views=1),
    "function": student,
    "wrapper": SelfAdapting(closure),
}


@pytest.mark.parametrize("defense", DEFENSES.values(), ids=DEFENSES)
def test_calls_saves_and_loads_equal_one_predict(net, test, defense, tmp_path):
    x, file = test[0], tmp_path / "stream.safetensors"
    whole = cm.predict(net, defense, x, batch_size=24, order="given", seed=0)
    alone = cm.predict(net, defense, x, batch_size=24, order="given", seed=0, game="maximin")
    assert not whole.equal(alone)

    stream, labels = cm.Stream(net, defense, seed=0), []
    for batch in x.split(24):
        stream.save(file)
        stream = cm.Stream(net, defense, seed=0).load(file)
        labels.append(stream.predict(batch))
    assert torch.cat(labels).equal(whole)
    assert stream.batches == 4
    stream.reset()
    assert stream(x[:24]).equal(whole[:24])


def test_a_long_call_is_several_batches_in_any_form(net, test):
    stream = cm.Stream(net, Tent(lr=0.3), batch_size=40)
    pixels = (255 * test[0][:, 0]).round().byte().numpy()
    assert stream(pixels).equal(
        cm.predict(net, Tent(lr=0.3), test[0], batch_size=40, order="given")
    )
    assert stream.batches == 3


def test_a_failed_call_leaves_the_state(net, test):
    def fragile(model, x, source, state=None):
        state = state or []
        state.append(len(x))
        return (model if len(x) > 1 else None), state

    stream = cm.Stream(net, fragile, batch_size=4)
    stream(test[0][:4])
    for bad in test[0][:5], test[0][:4] * torch.nan, test[0][:4, :, :9]:
        with pytest.raises(cm.InputError):
            stream(bad)
    assert (stream.state, stream.batches) == ([4], 1)


def test_threads_take_turns(net, test):
    stream = cm.Stream(net, Tent())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(stream, test[0].split(8)))
    assert stream.state.taken == 12


def test_other_files_are_neither_loaded_nor_overwritten(net, test, tmp_path):
    stream, file, other = cm.Stream(net, Tent()), tmp_path / "a", copy.deepcopy(net)
    stream(test[0])
    stream.save(file)
    other[0].bias += 1
    (tmp_path / "notes").write_text("mine")
    for stranger, path, cause in [
        (cm.Stream(other, Tent()), file, "another model"),
        (cm.Stream(net, SAR()), file, "another defense"),
        (stream, tmp_path / "notes", "not a saved stream"),
    ]:
        before = path.read_bytes()
        for act in stranger.load, stranger.save:
            with pytest.raises(cm.InputError, match=cause):
                act(path)
        assert path.read_bytes() == before


def test_a_file_can_name_no_code_that_the_defense_does_not_use(net, test, tmp_path):
    stream, file = cm.Stream(net, Tent()), tmp_path / "a"
    stream(test[0])
    stream.save(file)
    with safe_open(file, "pt") as opened:
        ((key, text),) = opened.metadata().items()
    notes = json.loads(text)
    notes["nodes"][0] = ["constant", "builtins:print"]
    save_file(load_file(file), tmp_path / "b", {key: json.dumps(notes)})
    with pytest.raises(cm.InputError, match="builtins:print"):
        stream.load(tmp_path / "b")


def test_a_state_that_cannot_be_saved_is_refused_at_once(net, test, tmp_path):
    stream = cm.Stream(net, lambda model, x, source, state=None: (model, range(3)))
    stream(test[0])
    with pytest.raises(cm.InputError, match="holds a range"):
        stream.save(tmp_path / "a")
    assert not list(tmp_path.iterdir())
