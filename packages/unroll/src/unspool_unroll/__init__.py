"""Schedules equations into loops, and runs them by the sequence or by the step."""
