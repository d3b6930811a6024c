"""A simulated user, learned from any schema-guided corpus, who judges a tracker by talking to it."""
