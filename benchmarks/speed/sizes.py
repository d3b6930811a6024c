"""The sizes of the pretraining in the paper on Facts as Experts."""

ENTITIES, RELATIONS, KEYS, FACTS, WORDS = 407_977, 912, 1_676_541, 2_221_332, 30_000
