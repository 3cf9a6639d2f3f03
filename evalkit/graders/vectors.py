"""Similarity of an output to the expected answer: the cosine of their embeddings, or of their letter trigrams."""

from __future__ import annotations

import functools
import math
import re
import threading
from collections import Counter
from itertools import chain
from typing import Any

from evalkit.errors import CallError, InputError
from evalkit.fingerprints import function_fingerprint
from evalkit.graders.declaring import Grader, checked_mark, is_async
from evalkit.graders.reading import as_list, fold, words_of
from evalkit.llm import Model, as_model
from evalkit.records import Metric, Score, Spec, as_text, described


def _texts(output: Any, expected: Any) -> list[str] | Score:
    """The output and then each reference, or the score where there is nothing to compare."""
    references = [text for text in map(as_text, as_list(expected)) if text.strip()]
    if not references:
        return Score.skipped("the case has no expected answer")
    return [as_text(output), *references] if as_text(output).strip() else Score(0.0, reason="the output is empty")


def _trigrams(text: str) -> Counter[str]:
    text = fold(words_of(text))
    return Counter(chain.from_iterable(map(_word_trigrams, re.findall(r"\w+", text) or text.split())))


@functools.lru_cache(maxsize=8192)
def _word_trigrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[i : i + 3] for i in range(len(word))]


def _lexical(texts: list[str]) -> Score:
    first, *others = map(_trigrams, texts)
    cosines = [
        sum(first[gram] * other[gram] for gram in first.keys() & other.keys())
        / (math.hypot(*first.values()) * math.hypot(*other.values()) or 1)
        for other in others
    ]
    return Score(round(max(cosines), 6))


def _closest(vectors: Any, count: int) -> Score:
    import numpy as np

    rows = np.asarray(vectors, dtype=float)
    if rows.ndim != 2 or len(rows) != count:
        raise CallError(f"The model returned the shape {rows.shape} for {count} texts. It must give one vector a text.")
    lengths = np.linalg.norm(rows, axis=1)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise CallError("The model returned a vector that is zero or not finite, so there is no cosine.")
    return Score(round(float((rows[1:] @ rows[0] / (lengths[1:] * lengths[0])).max()), 6))


def similarity(model: Any = None, *, pass_at: float | None = None, name: str | None = None) -> Grader:
    """The cosine between the output and the closest expected answer. It has no pass mark unless `pass_at` sets one.

    `model` is a provider's embedding model, or a function from a list of texts to their vectors, such as a
    sentence-transformers model's `encode`. With none, spelling is compared offline, as `lexical_similarity`.
    """
    if isinstance(model, Model):
        model = model.function or model
    lock = threading.Lock()  # tokenizers refuse to be used by two threads at once

    def offline(output: Any, expected: Any) -> Score:
        if isinstance(texts := _texts(output, expected), Score):
            return texts
        if model is None:
            return _lexical(texts)
        with lock:
            return _closest(embed(texts), len(texts))

    async def awaited(output: Any, expected: Any) -> Score:
        texts = _texts(output, expected)
        return texts if isinstance(texts, Score) else _closest(await embed(texts), len(texts))

    kind, scale = ("lexical_similarity", (0.0, 1.0)) if model is None else ("similarity", (-1.0, 1.0))
    config: dict[str, Any] = {"pass_at": None if pass_at is None else checked_mark(pass_at, scale)}
    metrics = (Metric(name or kind, scale=scale, pass_at=config["pass_at"]),)
    if model is None:
        return described(offline, name or kind, Spec(kind, config, metrics, "inline"))
    if isinstance(model, str | Model):
        model = as_model(model)
        embed = model.embed
        spec = Spec(kind, {**config, "model": model.identity}, metrics, "paced", model.check)
        return described(awaited, name or kind, spec)
    embed = getattr(model, "encode", model)
    if not callable(embed):
        raise InputError(
            f"similarity() cannot use {model!r}. Give a model's name, or a function from texts to vectors."
        )
    # All sentence-transformers models share one `encode`, so its code alone would not tell them apart.
    weights = getattr(getattr(getattr(embed, "__self__", None), "tokenizer", None), "name_or_path", None)
    spec = Spec(kind, {**config, "model": weights or functools.partial(function_fingerprint, embed)}, metrics)
    return described(awaited if is_async(embed) else offline, name or kind, spec)
