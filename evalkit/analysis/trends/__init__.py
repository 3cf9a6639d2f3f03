"""Runs over time. Read in this order: series, seams, timeline, alarms, declines."""
