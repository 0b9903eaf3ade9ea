"""Chats with a language model, 4-bit or other, and prints its text as it comes.

    pip install 'transformers>=5' jinja2      # For the tokenizer. torch is not needed.
    python examples/chat.py MODEL [--prompt TEXT]

MODEL is a folder, a file or a name on the Hugging Face hub. It holds an ONNX decoder with a key/value cache,
as onnxruntime-genai's builder, optimum and torch export them, or a stateful OpenVINO one from optimum-intel.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

import irc

CHUNK = 256
"""A prompt is read in pieces, since a model gives a whole row of scores for each token."""


def cache_of(input_names: Iterable[str]) -> dict[str, str]:
    """Each "present" output, with the "past" input that it feeds at the next call."""
    return {re.sub("^past(_key_values?)?", "present", n): n for n in input_names if n.startswith("past")}


def inputs_for(tokens: Sequence[int], start: int) -> dict[str, np.ndarray]:
    """All that a decoder may take beside its cache, for tokens that follow `start` others."""
    end = start + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
        "beam_idx": np.zeros(1, np.int32),
    }


class Decoder:
    """A language model that remembers the tokens it has read."""

    def __init__(self, function: irc.Function, **options: object) -> None:
        carry = cache_of(
            parameter.name for parameter in function.parameters
        )  # OpenVINO's have state already.
        self.run = irc.compile(function, carry=carry, **options)
        if not self.run.variables:
            raise irc.IrcError("the model is no decoder with a key/value cache")
        self.tokens: list[int] = []

    def scores_after(self, tokens: Sequence[int]) -> np.ndarray:
        """The scores for the token that follows a text. Only what differs from the last text is read."""
        pairs = enumerate(zip(self.tokens, tokens[:-1], strict=False))
        kept = next((at for at, (old, new) in pairs if old != new), min(len(self.tokens), len(tokens) - 1))
        if kept < len(self.tokens):
            self.forget_from(kept)
        while len(self.tokens) < len(tokens):
            scores = self.read(tokens[len(self.tokens) :][:CHUNK])
        return scores

    def forget_from(self, length: int) -> None:
        try:
            self.run.trim_state(length)
        except irc.IrcError:  # A recurrent layer's state cannot be taken back.
            length = 0
        if not length:
            self.run.reset_state()
        del self.tokens[length:]

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        known = inputs_for(tokens, len(self.tokens))
        ports = (port for port in self.run.inputs if port.name in known)
        outputs = self.run(
            {port.name: np.asarray(known[port.name], port.element_type.dtype) for port in ports}
        )
        self.tokens += tokens
        return outputs["logits"][0, -1]


def sampler(temperature: float, candidates: int = 40, seed: int | None = None) -> Callable[[np.ndarray], int]:
    rng = np.random.default_rng(seed)

    def sample(scores: np.ndarray) -> int:
        if not temperature:
            return int(scores.argmax())
        best = np.argpartition(scores, -min(candidates, len(scores)))[-candidates:]
        return int(best[(scores[best] / temperature + rng.gumbel(size=len(best))).argmax()])

    return sample


def generate(
    decoder: Decoder,
    prompt: Sequence[int],
    choose: Callable[[np.ndarray], int],
    ends: Collection[int],
    most: int,
) -> Iterator[int]:
    tokens = list(prompt)
    for _ in range(most):
        if (token := choose(decoder.scores_after(tokens))) in ends:
            return
        tokens.append(token)
        yield token


def chosen_file(names: Collection[str], wanted: str | None) -> str:
    """Among a folder's files: the one that is asked for, or else the plainest name of a 4-bit model."""
    models = (
        [n for n in names if n == wanted]
        if wanted
        else [n for n in names if n.endswith((".onnx", "model.xml"))]
    )
    if not models:
        sys.exit(f"the model has no {wanted or 'ONNX or OpenVINO file'}; see docs/onnxruntime.md#chatting")
    return min(models, key=lambda name: (not re.search("q4|int4", name), len(name), name))


def located(model: str, wanted: str | None) -> tuple[Path, Path]:
    """The model's file, and the top of its folder. From the hub, only that file and the texts are fetched."""
    if (path := Path(model)).is_file():
        return path, path.parent
    if path.is_dir():
        return path / chosen_file(
            [file.relative_to(path).as_posix() for file in path.rglob("*")], wanted
        ), path
    from huggingface_hub import list_repo_files, snapshot_download

    name = chosen_file(list_repo_files(model), wanted)
    patterns = [f"{name}*", f"{name.rpartition('.')[0]}.bin", "*.json", "*.jinja", "*.txt", "*.model"]
    folder = Path(snapshot_download(model, allow_patterns=patterns))
    return folder / name, folder


def declared_ends(folder: Path) -> Iterator[int]:
    """The tokens that end a reply, beside the tokenizer's own."""
    for file in (folder / "generation_config.json", folder / "genai_config.json"):
        config = json.loads(file.read_text("utf-8")) if file.exists() else {}
        ends = config.get("model", config).get("eos_token_id")
        yield from [ends] if isinstance(ends, int) else ends or ()


def questions() -> Iterator[str]:
    while True:
        try:
            yield input("> ")
        except EOFError:
            return


def chat(args: argparse.Namespace) -> None:
    from transformers import AutoTokenizer

    path, top = located(args.model, args.file)
    beside = [folder for folder in (path.parent, top, top.parent) if any(folder.glob("tokenizer*"))]
    if not (args.tokenizer or beside):
        sys.exit(f"there is no tokenizer beside {path}; name one with --tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer or beside[0])
    ends = {tokenizer.eos_token_id, *declared_ends(path.parent), *declared_ends(top)}
    decoder, messages = Decoder(irc.load(path), threads=args.threads), []
    choose = sampler(args.temperature, seed=args.seed)

    for question in args.prompt or questions():
        messages.append({"role": "user", "content": question})
        if tokenizer.chat_template:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        else:  # A model that was not tuned for chat continues the text.
            text = "".join(message["content"] for message in messages)
        if not (prompt := tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)):
            continue
        tokens, reply, start = [], "", time.perf_counter()
        for token in generate(decoder, prompt, choose, ends, args.max_tokens):
            tokens.append(token)
            # A character can take several tokens, and is a replacement mark until the last of them.
            text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False).rstrip("\ufffd")
            print(text[len(reply) :], end="", flush=True)
            reply = text
        print(flush=True)
        print(f"[{len(tokens)} tokens in {time.perf_counter() - start:.2f} s]", file=sys.stderr)
        messages.append({"role": "assistant", "content": reply})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--file", help="which of the model's files to run, such as onnx/model_q4.onnx")
    parser.add_argument("--tokenizer", help="a folder or a name on the hub, if the model has no tokenizer")
    parser.add_argument("--prompt", action="append", help="answer this and end; repeat it for several turns")
    parser.add_argument("--temperature", type=float, default=0.6, help="0 always takes the likeliest token")
    parser.add_argument("--max-tokens", type=int, default=512, help="for each reply")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--threads", type=int)
    try:
        chat(parser.parse_args())
    except (irc.IrcError, OSError) as error:
        sys.exit(f"chat.py: {error}")
    except KeyboardInterrupt:
        print()


if __name__ == "__main__":
    main()
