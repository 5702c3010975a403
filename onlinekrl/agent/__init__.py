"""What every learner shares: the episode protocol, the base class, options and checkpoints."""
