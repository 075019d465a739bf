"""The rules of each task, shared by every backend."""
