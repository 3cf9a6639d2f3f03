"""A history as tables, as a plot and as a dashboard."""
