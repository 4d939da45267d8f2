"""The store whose state is the models. Any number of nodes can share it."""
