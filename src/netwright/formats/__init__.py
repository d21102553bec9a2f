"""Files that hold networks, their properties and tables, and models of other libraries."""
