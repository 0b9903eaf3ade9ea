"""examples/chat.py reads each token once, and predicts what the model does on the whole text."""

import numpy as np
import pytest

import irc
from examples import chat
from tests.tiny_decoder import WIDTH, WORDS, decoder


def scores_of_whole(tokens):
    positions, empty = np.arange(len(tokens))[None], np.zeros((1, 0, WIDTH), np.float32)
    return irc.compile(decoder(), "interpreter")([[tokens], positions * 0 + 1, positions, empty])[0][0, -1]


@pytest.mark.parametrize("stateful", [False, True])
def test_only_what_is_new_is_read(stateful, monkeypatch):
    model, counts = chat.Decoder(decoder(stateful)), []
    monkeypatch.setattr(model, "read", lambda new, read=model.read: counts.append(len(new)) or read(new))
    long = np.random.default_rng(0).integers(WORDS, size=300).tolist()
    for text in (long, [*long, 1], [*long, 1], [*long[:7], 49, 49], long[:5], [long[0] + 1]):
        np.testing.assert_allclose(model.scores_after(text), scores_of_whole(text), atol=1e-4)
    assert counts == [256, 44, 1, 1, 2, 1, 1]


def test_generation_is_greedy_at_no_temperature_and_stops_at_an_end():
    model, text = chat.Decoder(decoder()), [3, 1, 4]
    for _ in range(6):
        text.append(int(scores_of_whole(text).argmax()))
    assert list(chat.generate(model, text[:3], chat.sampler(0), [], 6)) == text[3:]
    assert list(chat.generate(model, text[:3], chat.sampler(0), text[3:4], 6)) == []


def test_sampling_follows_the_softmax():
    sample, shares = chat.sampler(0.5, seed=0), np.array([0.1, 0.6, 0.3])
    counts = np.bincount([sample(np.log(shares) / 2) for _ in range(4000)])
    np.testing.assert_allclose(counts / 4000, shares, atol=0.03)


def test_the_plainest_4_bit_file_is_chosen():
    names = ["config.json", *(f"onnx/model{end}.onnx" for end in ("", "_q4f16", "_q4", "_int8"))]
    assert chat.chosen_file(names, None) == "onnx/model_q4.onnx"
    assert chat.chosen_file(names, "onnx/model.onnx") == "onnx/model.onnx"
    assert chat.chosen_file(["openvino_tokenizer.xml", "openvino_model.xml"], None) == "openvino_model.xml"
    with pytest.raises(SystemExit, match="no ONNX or OpenVINO file"):
        chat.chosen_file(["model.safetensors"], None)
