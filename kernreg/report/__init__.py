"""Pages and plots of finished results. They need the extra `plot`.

Each `plot_` function returns a matplotlib Figure of its own, and leaves pyplot, the backend and
rcParams alone. It raises InputError if the result holds nothing for that plot.
"""

from kernreg.report.plots.comparisons import plot_comparison
from kernreg.report.plots.models import plot_predictions, plot_search, plot_theta, plot_weights
from kernreg.report.plots.replays import plot_accumulated_error, plot_queue, plot_risk_curve
from kernreg.report.plots.workloads import plot_by_run, plot_distribution, plot_over_requests
from kernreg.report.writing import write_report

__all__ = [
    "plot_accumulated_error",
    "plot_by_run",
    "plot_comparison",
    "plot_distribution",
    "plot_over_requests",
    "plot_predictions",
    "plot_queue",
    "plot_risk_curve",
    "plot_search",
    "plot_theta",
    "plot_weights",
    "write_report",
]
