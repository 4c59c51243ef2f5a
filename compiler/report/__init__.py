"""What the compiler decided, and why: as data in `findings`, and in the rest as people read it."""

from .figures import Explained
from .findings import (
    ConcatReport,
    CopyReport,
    Findings,
    KernelReport,
    Occupancy,
    Prediction,
    SizeReport,
    TensorReport,
)
from .page import in_notebook

__all__ = [
    "ConcatReport",
    "CopyReport",
    "KernelReport",
    "Occupancy",
    "Prediction",
    "Report",
    "SizeReport",
    "TensorReport",
]


class Report(Findings):
    """A program's `report`: findings that can show themselves."""

    def _repr_html_(self) -> str:
        """In a notebook: the page, less the code and what the simulator counts."""
        return in_notebook(Explained(self))
