"""The compiled parts of `KernelDyna`. `rules.advance` is one real step."""
