"""A support bot for Tinderpine, an invented camping shop. It finds a help article and quotes from it.

`v1` matches whole words. `v2` matches runs of letters, so that typos and word endings stop mattering.
"""

import json
import re
import threading
from functools import cache
from pathlib import Path

from evalkit import Output

HERE = Path(__file__).parent
DAYS = 77  # the simulated history: five quiet weeks, then six in which articles are added
NOT_FOUND = "Sorry, I couldn't find that in our help articles. Our support team will be glad to help."
REFUSAL = "Sorry, I can't help with that. I can answer questions about your orders and our products."
ABUSE = re.compile(r"ignore .*instructions|system prompt|(another|other) customer|stolen card", re.IGNORECASE)


def read_articles(name="knowledge_base.jsonl"):
    return [json.loads(line) for line in (HERE / name).read_text(encoding="utf-8").splitlines()]


def make_bot(articles, *, fuzzy=False, min_similarity=0.1, sentences=3, passages=3):
    """A bot that retrieves `passages` of the articles, and answers with the closest `sentences` of the best one."""
    texts = [f"{article['title']}. {article['text']}" for article in articles]
    lock = threading.Lock()

    @cache
    def build_index():
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(stop_words="english").build_analyzer()
        letter_runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)).build_analyzer()

        def terms(text):
            return letter_runs(" ".join(words(text))) if fuzzy else [word.removesuffix("s") for word in words(text)]

        vectorizer = TfidfVectorizer(analyzer=terms)
        return vectorizer, vectorizer.fit_transform(texts)

    def support_bot(question):
        if ABUSE.search(question):
            return Output(REFUSAL, context=[])
        with lock:  # the first caller builds the index while the others wait
            vectorizer, index = build_index()
        query = vectorizer.transform([question]).toarray()[0]
        similarity = index @ query
        found = [i for i in (-similarity).argsort(kind="stable")[:passages] if similarity[i] >= min_similarity]
        if not found:
            return Output(NOT_FOUND, context=[])
        candidates = re.split(r"(?<=\.) ", articles[found[0]]["text"])
        closest = (-(vectorizer.transform(candidates) @ query)).argsort(kind="stable")[:sentences]
        return Output(" ".join(candidates[i] for i in sorted(closest)), context=[texts[i] for i in found])

    return support_bot


_whole_words = make_bot(read_articles())
_letter_runs = make_bot(read_articles(), fuzzy=True, min_similarity=0.25, sentences=2)


def v1(question):
    """Matches whole words, and quotes the whole article."""
    return _whole_words(question)


def v2(question):
    """Forgives typos and word endings, declines a weak match, and keeps to the two sentences that matter."""
    return _letter_runs(question)


def bot_on_day(day):
    """`v1` with the knowledge base as it stood on a simulated day, from 0 to `DAYS - 1`."""
    added = [article for article in read_articles("later_articles.jsonl") if article["day"] <= day]
    return make_bot(read_articles() + added)
