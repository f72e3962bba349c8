"""One layer's pass on a caller's arrays, with no model: its `checks`, its `table` of calls, and `running` that."""
