"""Reads promptfoo's configs, tests and results. Nothing here needs a key, fills a template or runs a config's code."""

from evalkit.datasets.promptfoo.cases import are_tests, dataset_of
from evalkit.datasets.promptfoo.config import Promptfoo, each_text, is_config, public, several

__all__ = ["Promptfoo", "are_tests", "dataset_of", "each_text", "is_config", "public", "several"]
