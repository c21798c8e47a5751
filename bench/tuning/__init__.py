"""Measures what tuning gains, with TVM's MetaSchedule as a peer."""
