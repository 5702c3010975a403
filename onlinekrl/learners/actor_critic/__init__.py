"""A kernel actor-critic on the true online critic. Start at `algorithm`."""
