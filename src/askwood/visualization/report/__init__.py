"""The page that presents the results of `learn` to a lay reader."""

from askwood.visualization.report.page import to_report

__all__ = ["to_report"]
