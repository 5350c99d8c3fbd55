"""`make compare`: the workloads against their peers and their targets, as Markdown tables."""
