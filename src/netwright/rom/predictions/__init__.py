"""A reduced model's solutions at some queries, written as arrays, tables or a viewer's files."""
