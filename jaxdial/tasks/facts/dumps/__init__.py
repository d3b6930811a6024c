"""From Wikipedia and Wikidata dumps to a knowledge base, a tokenizer and a pretraining corpus."""
