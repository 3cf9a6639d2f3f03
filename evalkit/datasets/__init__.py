"""Golden sets and recorded outputs: reading them from the files that people have, and keeping them."""

from evalkit.datasets.cells import as_verdict
from evalkit.datasets.dataset import Dataset
from evalkit.datasets.loading import load
from evalkit.datasets.recordings import Recording, load_recorded
from evalkit.datasets.tables import Table, read_table

__all__ = ["Dataset", "Recording", "Table", "as_verdict", "load", "load_recorded", "read_table"]
