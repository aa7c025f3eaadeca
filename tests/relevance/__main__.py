"""Prints the figures of docs/relevance-quality.md."""

from tests.relevance.measure import report
from tests.search.model import WANTED, model_folder

if not model_folder():
    raise SystemExit(f"This needs {WANTED}.")
print(report())
