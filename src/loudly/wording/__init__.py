"""The words that smolagents and the sandbox put around a step's error and output, read as plain facts.

It is the lowest layer because live runs, imports and run files of version 1 all hold these words.
"""
