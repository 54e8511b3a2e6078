"""Other tools, each given the forms of the model that an expert would try.

A module's `contenders(kind, table)` does whatever a user would do once, such as compiling. It
yields a name and a function from (table, seed) to draws with the axes (chains, draws, ...).
"""
