"""The `bench` and `field` backends: each agent is a process that runs on the wall clock, without a barrier."""
