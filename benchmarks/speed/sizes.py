"""Sizes that both sides use."""

# Of the pretraining in the paper on Facts as Experts.
ENTITIES, RELATIONS, KEYS, FACTS, WORDS = 407_977, 912, 1_676_541, 2_221_332, 30_000
# An accelerator takes its training steps this many times, since the host works ahead of it.
ACCELERATOR_PASSES = 8
